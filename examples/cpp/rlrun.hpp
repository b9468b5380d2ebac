// Lets rlrun choose a C++ program's actions. One header, C++11, POSIX, no dependencies.
//
//   rlrun::Agent agent(rlrun::bytes({64, 64}), rlrun::choices({6, 6}));
//   while (agent.next_episode()) {
//     Game game(agent.seed());
//     while (!game.over()) game.play(agent.act(game.frame()));
//     agent.end_episode(game.rewards());  // one for each act()
//   }
//
// Under rlrun, the header takes over standard input and output before main() starts. Whatever the
// program prints goes to standard error. docs/domains/external.md describes the protocol.
#ifndef RLRUN_HPP
#define RLRUN_HPP

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace rlrun {
namespace detail {

struct Channel {
  int in = -1, out = -1;
  Channel() {
    if (!std::getenv("RLRUN_PROTOCOL")) return;
    unsetenv("RLRUN_PROTOCOL");  // the program's own children are not under rlrun
    in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    const int nothing = open("/dev/null", O_RDONLY);
    dup2(nothing, STDIN_FILENO);
    close(nothing);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::setvbuf(stdout, nullptr, _IOLBF, 0);  // so that the last lines survive a crash
  }
};

inline Channel& channel() {
  static Channel only;
  return only;
}

// Runs ahead of the program's static constructors, which may print too.
__attribute__((constructor(101))) static void claim_channel() { channel(); }

// Numbers are written and read the same way whatever locale the program has set.
template <class Values>
std::string join(const Values& values, const char* separator) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(17);
  const char* gap = "";
  for (const auto& value : values) {
    text << gap << +value;
    gap = separator;
  }
  return text.str();
}

inline std::vector<double> numbers(const std::string& line) {
  std::istringstream text(line);
  text.imbue(std::locale::classic());
  std::vector<double> values;
  for (double value; text >> value;) values.push_back(value);
  return values;
}

}  // namespace detail

// Whether rlrun started this program, for applications that also run alone.
inline bool attached() { return detail::channel().out >= 0; }

struct Observations { std::string json; };
struct Actions { std::string json; };
enum class Rewards { AtEpisodeEnd, EachStep };

// Shapes are row-major: {height, width} for a grey frame, {height, width, 3} for a colour one.
inline Observations bytes(const std::vector<int>& shape) {
  return {"{\"dtype\": \"uint8\", \"shape\": [" + detail::join(shape, ", ") + "]}"};
}
inline Observations floats(const std::vector<int>& shape) {
  return {"{\"dtype\": \"float32\", \"shape\": [" + detail::join(shape, ", ") + "]}"};
}
// One choice for each entry, from 0 to that entry less one.
inline Actions choices(const std::vector<int>& sizes) {
  return {"{\"choices\": [" + detail::join(sizes, ", ") + "]}"};
}
// Real numbers between finite bounds. Ask for them with act<float>().
inline Actions ranges(const std::vector<double>& low, const std::vector<double>& high) {
  return {"{\"low\": [" + detail::join(low, ", ") + "], \"high\": [" + detail::join(high, ", ") + "]}"};
}

// A program has one Agent, and uses it from one thread at a time.
class Agent {
 public:
  Agent(const Observations& observations, const Actions& actions, Rewards rewards = Rewards::AtEpisodeEnd)
      : real_actions_(actions.json.find("low") != std::string::npos) {
    if (!attached()) {
      std::fputs("rlrun starts this program: python -m rlrun env=external env.command=PROGRAM\n", stderr);
      std::exit(2);
    }
    send("rlrun 1 {\"observation\": " + observations.json + ", \"action\": " + actions.json +
         ", \"rewards\": \"" + (rewards == Rewards::EachStep ? "step" : "episode") + "\"}\n");
  }
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  // Waits until rlrun wants an episode; false when it wants no more. seed() and act() call it if need be.
  bool next_episode() {
    std::string rest;
    if (!playing_ && receive("episode", rest)) {
      seed_ = std::stoull(rest);
      playing_ = true;
    }
    return playing_;
  }

  // Draw all of the episode's randomness from this, and runs repeat and resume exactly.
  std::uint64_t seed() {
    if (!next_episode()) std::exit(0);
    return seed_;
  }

  // The action for an observation of `count` values. If rlrun has finished, the program exits with status 0.
  template <class Action = int, class Value>
  std::vector<Action> act(const Value* values, std::size_t count) {
    if (real_actions_ && !std::is_floating_point<Action>::value)
      throw std::logic_error("rlrun: the actions are ranges, so call act<float>()");
    if (!next_episode()) std::exit(0);
    send_observation("obs ", values, count);
    std::string rest;
    if (!receive("action", rest)) std::exit(0);
    const std::vector<double> action = detail::numbers(rest);
    return std::vector<Action>(action.begin(), action.end());
  }
  template <class Action = int, class Container>
  std::vector<Action> act(const Container& frame) {
    return act<Action>(frame.data(), frame.size());
  }
  // A plain array, of any number of dimensions.
  template <class Action = int, class Row, std::size_t Rows>
  std::vector<Action> act(const Row (&frame)[Rows]) {
    using Value = typename std::remove_all_extents<Row>::type;
    return act<Action>(reinterpret_cast<const Value*>(frame), sizeof frame / sizeof(Value));
  }

  // With Rewards::EachStep: once after each act().
  void reward(double value) { send("reward " + detail::join(std::vector<double>{value}, "") + "\n"); }

  // Just before end_episode(), if only a time limit ended the episode: the frame that would have come next.
  template <class Container>
  void time_limit(const Container& frame) {
    send_observation("final ", frame.data(), frame.size());
  }

  // With Rewards::AtEpisodeEnd: one reward for each act() of the episode. Otherwise none.
  template <class Container = std::vector<double>>
  void end_episode(const Container& rewards = Container()) {
    send("end " + detail::join(rewards, " ") + "\n");
    playing_ = false;
  }

 private:
  template <class Value>
  void send_observation(const char* word, const Value* values, std::size_t count) {
    static_assert(sizeof(Value) == 1 || std::is_same<Value, float>::value, "observations are bytes or floats");
    const std::size_t size = count * sizeof(Value);
    send((word + std::to_string(size) + "\n").append(reinterpret_cast<const char*>(values), size));
  }

  void send(const std::string& message) {
    for (std::size_t sent = 0; sent < message.size();) {
      const ssize_t count = write(detail::channel().out, message.data() + sent, message.size() - sent);
      if (count < 0 && errno != EINTR) std::exit(0);  // rlrun has gone
      if (count > 0) sent += static_cast<std::size_t>(count);
    }
  }

  // Reads a line that must start with `word`, and leaves the remainder in `rest`. False at end of input.
  bool receive(const std::string& word, std::string& rest) {
    std::size_t end;
    while ((end = unread_.find('\n')) == std::string::npos) {
      char chunk[4096];
      const ssize_t count = read(detail::channel().in, chunk, sizeof chunk);
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
      if (count > 0) unread_.append(chunk, static_cast<std::size_t>(count));
    }
    const std::string line = unread_.substr(0, end);
    unread_.erase(0, end + 1);
    if (line.compare(0, word.size(), word) != 0)
      throw std::runtime_error("rlrun: expected '" + word + "' but received '" + line + "'");
    rest = line.substr(word.size());
    return true;
  }

  std::string unread_;
  std::uint64_t seed_ = 0;
  bool playing_ = false;
  bool real_actions_;
};

}  // namespace rlrun

#endif  // RLRUN_HPP
