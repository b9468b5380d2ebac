"""A wandb server on the loopback address, and a reader for the files that the client writes."""

import gzip
import json
import re
import struct
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789abcdef0123456789abcdef01234567"


@dataclass
class Run:
    """What wandb knows about a run."""

    info: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    alerts: list = field(default_factory=list)
    alert_pauses: list = field(default_factory=list)  # milliseconds
    artifacts: list = field(default_factory=list)
    files: dict = field(default_factory=dict)
    axes: dict = field(default_factory=dict)
    exit_code: int | None = None

    def column(self, key):
        return [(row["step"], row[key]) for row in self.history if key in row]


def read_offline(directory):
    """The runs under `directory`/wandb, oldest first, from their LevelDB-style logs."""
    from wandb.proto.wandb_internal_pb2 import Record

    def items(entries):
        result = {}
        for entry in entries:
            *parents, key = entry.nested_key or [entry.key]
            node = result
            for parent in parents:
                node = node.setdefault(parent, {})
            node[key] = json.loads(entry.value_json)
        return result

    runs = []
    for path in sorted(directory.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime):
        run = Run(files={file.name: file.read_bytes() for file in path.parent.glob("files/**/*.*")})
        for record in map(Record.FromString, _records(path.read_bytes())):
            kind = record.WhichOneof("record_type")
            if kind == "run":
                names = ("run_id", "project", "entity", "display_name", "run_group", "job_type")
                run.info = {name: getattr(record.run, name) for name in names} | {"tags": [*record.run.tags]}
                run.config = items(record.run.config.update)
            elif kind == "history":
                run.history.append(items(record.history.item))
            elif kind == "summary":
                run.summary.update(items(record.summary.update))
            elif kind == "alert":
                run.alerts.append((record.alert.level, record.alert.title, record.alert.text))
            elif kind == "artifact":
                run.artifacts.append(record.artifact)
            elif kind == "metric":
                run.axes[record.metric.name or record.metric.glob_name] = record.metric.step_metric
            elif kind == "exit":
                run.exit_code = record.exit.exit_code
        runs.append(run)
    return runs


def _records(data, header=7, block=32768):
    position, pending = header, b""
    while position + header <= len(data):
        if block - position % block < header:
            position += block - position % block
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + header : position + header + length]
        position += header + length
        if kind in (1, 4):  # a whole record, or its last part
            yield pending
            pending = b""


class MockServer:
    """Use as a context manager. `status` forces an HTTP error; a `silent` server never answers."""

    def __init__(self):
        self.runs = defaultdict(Run)
        self.traffic = b""
        self.status = 200
        self.silent = False
        self.stop_pressed = False
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.mock = self
        self._http.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.environ = {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY, "WANDB_ERROR_REPORTING": "false"}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.closed.set()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, body):
        with self._lock:
            self.traffic += body
            if path == "/graphql":
                request = json.loads(body)
                operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
                return {"data": self._graphql(operation, request.get("variables") or {})}
            if path.endswith("/file_stream"):
                self._stream(self.runs[path.split("/")[-2]], json.loads(body))
            elif path.startswith("/upload/"):
                _, _, run_id, name = path.split("/", 3)
                self.runs[run_id].files[name] = body
            return {"stopped": self.stop_pressed}

    def _stream(self, run, request):
        files = request.get("files", {})
        if history := files.get("wandb-history.jsonl"):
            rows = [json.loads(line) for line in history["content"]]
            run.history[history["offset"] : history["offset"] + len(rows)] = rows
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        if request.get("complete"):
            run.exit_code = request["exitcode"]

    def _graphql(self, operation, variables):
        if operation == "UpsertBucket":
            run_id = variables.get("name") or variables["id"]
            run = self.runs[run_id]
            run.info.update({key: value for key, value in variables.items() if value is not None})
            if variables.get("config"):
                run.config = {key: item["value"] for key, item in json.loads(variables["config"]).items()}
            entity = {"id": "e", "name": run.info.get("entity") or "team"}
            project = {"id": "p", "name": run.info["project"], "entity": entity}
            bucket = {"id": run_id, "name": run_id, "displayName": run.info.get("displayName")}
            bucket |= {"project": project, "historyLineCount": len(run.history)}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if operation == "RunResumeStatus":
            run = self.runs.get(variables["name"])
            bucket = run and {
                "id": variables["name"],
                "name": variables["name"],
                "summaryMetrics": json.dumps(run.summary),
                "config": json.dumps({key: {"value": value} for key, value in run.config.items()}),
                "historyLineCount": len(run.history),
                "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
                "eventsLineCount": 0,
                "eventsTail": "[]",
                "logLineCount": 0,
                "wandbConfig": json.dumps({"t": 1}),
            }
            entity = {"id": "e", "name": variables.get("entity") or "team"}
            return {"model": {"id": "p", "name": "p", "entity": entity, "bucket": bucket}}
        if operation == "CreateRunFiles":
            base = f"{self.url}/upload/{variables['run']}"
            files = [{"name": name, "uploadUrl": f"{base}/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
        if operation == "NotifyScriptableRunAlert":
            alert = (variables["severity"], variables["title"], variables["text"])
            self.runs[variables["runName"]].alerts.append(alert)
            self.runs[variables["runName"]].alert_pauses.append(variables.get("waitDuration"))
            return {"notifyScriptableRunAlert": {"success": True}}
        if operation == "RunStoppedStatus":
            return {"project": {"run": {"stopped": self.stop_pressed}}}
        if "Artifact" in operation:
            return self._artifact(operation, variables)
        if "Viewer" in operation:
            return {"viewer": {"id": "u", "entity": "team", "username": "user", "flags": "{}"}}
        return {}

    def _artifact(self, operation, variables):
        """An artifact's id is its run's, so that its files land among that run's."""
        given = variables.get("input") or variables
        if operation == "CreateArtifact":
            self.runs[given["runName"]].artifacts.append(given["artifactCollectionName"])
            artifact = {"id": given["runName"], "state": "PENDING", "artifactSequence": {}}
            return {"createArtifact": {"artifact": artifact}}
        if operation == "CreateArtifactManifest":
            file = {"id": "f", "uploadUrl": f"{self.url}/upload/{given['runName']}/manifest"}
            return {"createArtifactManifest": {"artifactManifest": {"id": "m", "file": file}}}
        if operation == "CreateArtifactFiles":
            nodes = [
                {
                    "uploadUrl": f"{self.url}/upload/{file['artifactID']}/artifact/{file['name']}",
                    "artifact": {"id": file["artifactID"]},
                }
                for file in given["artifactFiles"]
            ]
            return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
        return {"project": None}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server.mock
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if mock.silent:
            mock.closed.wait()
            return
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        answer = mock.answer(self.path, body) if mock.status == 200 else {"errors": [{"message": "refused"}]}
        payload = json.dumps(answer).encode()
        self.send_response(mock.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_PUT = do_POST

    def log_message(self, *_):
        pass
