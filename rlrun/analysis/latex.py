"""table.tex: each method's result on each env, for a paper."""

from rlrun.analysis import wording
from rlrun.analysis.aggregate import Aggregate, Interval
from rlrun.analysis.groups import Comparison, Group, Ranking
from rlrun.tables import printable

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Braces keep these from forming a ligature, or from being read as part of the line break before them.
    | {character: f"{{{character}}}" for character in "-[]*`'"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", '"': r'\texttt{"}'}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {chr(code): f"$\\{name}$" for code, name in enumerate(_GREEK.split(), ord("α"))}
    | {"ο": "o"}  # TeX has no omicron
)


def table(comparison: Comparison, aggregate: Aggregate | None) -> str:
    """A `tabular` that needs no package, and uses booktabs' rules where the document has them."""
    methods = comparison.methods
    columns = [["method", *map(_escaped, methods)]]
    for ranking in comparison.rankings:
        spec = wording.number_format(ranking.groups)
        cells = {group.method: _result(ranking, group, spec) for group in ranking.groups}
        heading = _escaped(ranking.env) + r" $\downarrow$" * ranking.lower_is_better
        columns.append([heading, *(cells.get(method, "--") for method in methods)])
    if aggregate:
        found = {method.group.name: method for method in aggregate.methods}
        envs = len(aggregate.scales)
        over = f" ({envs} of {len(comparison.rankings)} envs)" if aggregate.left_out else ""
        columns.append([f"IQM{over}", *(_interval(found[method].iqm) for method in methods)])
        columns.append([f"optimality gap{over}", *(_interval(found[method].optimality_gap) for method in methods)])
    # A page has more room for rows than for columns.
    first, *rows = columns if len(columns) - 1 > len(methods) else zip(*columns, strict=True)
    lines = [
        "% Means over seeds and half of their 95% interval. Bold is better than every other method, by the verdicts.",
        r"\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}%",
        rf"\begin{{tabular}}{{l{'r' * (len(first) - 1)}}}",
        r"\toprule",
        " & ".join(["", *first[1:]]) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _result(ranking: Ranking, group: Group, spec: str) -> str:
    value = group.value
    lower = ranking.lower_is_better
    is_best = len(ranking.groups) > 1 and group is ranking.groups[-1 if lower else 0]
    if is_best:
        wins = sum(pair.differs and (pair.b if lower else pair.a) is group for pair in ranking.pairs)
        is_best = wins == len(ranking.groups) - 1
    mean = rf"\mathbf{{{value.mean:{spec}}}}" if is_best else f"{value.mean:{spec}}"
    margin = "" if value.margin is None else rf" \pm {value.margin:{spec}}"
    count = f" ({value.n} of {value.n + group.missing} runs)" if group.missing else ""
    return f"${mean}{margin}${count}"


def _interval(figure: Interval) -> str:
    bounds = "" if figure.low is None else rf"\ [{figure.low:.2f}, {figure.high:.2f}]"
    return f"${figure.value:.2f}{bounds}$"


def _escaped(text: str) -> str:
    return printable(text).translate(_ESCAPES)
