// Lets rlrun choose a C++ program's actions. One header, C++11, POSIX, no dependencies.
//
//   rlrun::Agent agent(rlrun::bytes({64, 64}), rlrun::choices({6, 6}));
//   while (agent.next_episode()) {
//     Game game(agent.seed());
//     while (!game.over()) game.play(agent.act(game.frame()));
//     agent.end_episode(game.rewards());  // one for each act()
//   }
//
// An observation of several arrays is declared by name, and given in the same order:
//
//   rlrun::named({{"frame", rlrun::bytes({64, 64})}, {"sensors", rlrun::floats({3})}})
//   agent.act({game.frame(), game.sensors()})
//
// Under rlrun, the header takes over standard input and output before main() starts. Whatever the
// program prints goes to standard error. docs/domains/external.md describes the protocol.
// rlrun::Recorder writes logs for pretrain.data, and needs no running rlrun.
#ifndef RLRUN_HPP
#define RLRUN_HPP

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <iterator>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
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

// One array of an observation, as it is declared and as it is given. A single array has no name.
struct Declared {
  std::string name, dtype;
  std::vector<int> shape;
};
struct Given {
  std::string dtype, data;
};

template <class Value>
Given given(const Value* values, std::size_t count) {
  constexpr bool is_float = std::is_same<Value, float>::value, is_double = std::is_same<Value, double>::value;
  static_assert(sizeof(Value) == 1 || is_float || is_double, "observations are bytes, floats or doubles");
  const char* dtype = is_float ? "float32" : is_double ? "float64" : "uint8";
  return {dtype, std::string(reinterpret_cast<const char*>(values), count * sizeof(Value))};
}

inline std::size_t element_bytes(const std::string& dtype) { return dtype == "uint8" ? 1 : dtype == "float32" ? 4 : 8; }

inline std::size_t elements(const std::vector<int>& shape) {
  std::size_t count = 1;
  for (const int size : shape) count *= static_cast<std::size_t>(size);
  return count;
}

inline std::string json(const Declared& array) {
  const std::string name = array.name.empty() ? "" : "\"name\": \"" + array.name + "\", ";
  return "{" + name + "\"dtype\": \"" + array.dtype + "\", \"shape\": [" + join(array.shape, ", ") + "]}";
}

// Throws unless the arrays have the declared number, types and sizes.
inline void check(const std::vector<Declared>& declared, const std::vector<Given>& given) {
  if (given.size() != declared.size()) {
    std::string names;
    for (const Declared& array : declared) names += (names.empty() ? ": " : ", ") + array.name;
    throw std::invalid_argument("rlrun: the observation has " + std::to_string(given.size()) + " arrays, but " +
                                std::to_string(declared.size()) + " were declared" + (names == ": " ? "" : names));
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    const std::size_t found = given[i].data.size() / element_bytes(given[i].dtype);
    if (given[i].dtype != declared[i].dtype || found != elements(declared[i].shape))
      throw std::invalid_argument("rlrun: " + (declared[i].name.empty() ? "the observation" : declared[i].name) +
                                  " has " + std::to_string(found) + " values of " + given[i].dtype +
                                  ", but was declared as " + declared[i].dtype + " [" +
                                  join(declared[i].shape, ", ") + "]");
  }
}

inline std::string little_endian(std::uint64_t value, int size) {
  std::string bytes;
  for (; size > 0; --size, value >>= 8) bytes += static_cast<char>(value & 0xFF);
  return bytes;
}

// NumPy's .npz format: an uncompressed ZIP64 archive of .npy files.
class NpzWriter {
 public:
  explicit NpzWriter(const std::string& path) : path_(path), file_(path, std::ios::binary) {
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0u);
      crc_table_[byte] = crc;
    }
  }

  // The first `rows` rows of `data`, each of this shape. `type` is NumPy's code, such as f4 for four-byte floats.
  void add(const std::string& name, const std::string& type, std::size_t rows, const std::vector<int>& shape,
           const void* data) {
    std::string header = "{'descr': '<" + type + "', 'fortran_order': False, 'shape': (" + std::to_string(rows) + "," +
                         join(shape, ",") + ")}";
    header += std::string(63 - (10 + header.size()) % 64, ' ') + "\n";
    header = std::string("\x93NUMPY\1\0", 8) + u16(header.size()) + header;
    const char* bytes = static_cast<const char*>(data);
    const std::size_t size = rows * elements(shape) * static_cast<std::size_t>(type.back() - '0');
    const std::uint32_t crc = ~checksum(checksum(~0u, header.data(), header.size()), bytes, size);

    const std::string file = name + ".npy", sizes = u64(header.size() + size) + u64(header.size() + size);
    // Version 4.5, no flags or compression, 1 January 1980. Sizes and offsets of all ones refer to the ZIP64 field.
    const std::string entry = u16(45) + u16(0) + u16(0) + u16(0) + u16(33) + u32(crc) + u64(~0ull) + u16(file.size());
    directory_ += "PK\1\2" + u16(45) + entry + u16(28) + std::string(10, '\0') + u32(~0u) + file;
    directory_ += u16(1) + u16(24) + sizes + u64(position());
    ++entries_;
    file_ << "PK\3\4" + entry + u16(20) + file + u16(1) + u16(16) + sizes + header;
    file_.write(bytes, static_cast<std::streamsize>(size));
  }

  void close() {
    const std::uint64_t start = position(), size = directory_.size();
    file_ << directory_;
    file_ << "PK\6\6" + u64(44) + u16(45) + u16(45) + u64(0) + u64(entries_) + u64(entries_) + u64(size) + u64(start);
    file_ << "PK\6\7" + u32(0) + u64(start + size) + u32(1);
    file_ << "PK\5\6" + u32(0) + u16(entries_) + u16(entries_) + u32(size) + u32(~0u) + u16(0);
    file_.close();
    if (!file_) throw std::runtime_error("rlrun: cannot write " + path_);
  }

 private:
  static std::string u16(std::uint64_t value) { return little_endian(value, 2); }
  static std::string u32(std::uint64_t value) { return little_endian(value, 4); }
  static std::string u64(std::uint64_t value) { return little_endian(value, 8); }
  std::uint64_t position() { return static_cast<std::uint64_t>(file_.tellp()); }
  std::uint32_t checksum(std::uint32_t crc, const char* data, std::size_t size) const {
    for (std::size_t i = 0; i < size; ++i)
      crc = crc_table_[(crc ^ static_cast<std::uint8_t>(data[i])) & 0xFF] ^ (crc >> 8);
    return crc;
  }

  std::string path_, directory_;
  std::ofstream file_;
  std::uint32_t crc_table_[256];
  std::size_t entries_ = 0;
};

}  // namespace detail

// Whether rlrun started this program, for applications that also run alone.
inline bool attached() { return detail::channel().out >= 0; }

struct Observations { std::vector<detail::Declared> arrays; };
struct Actions {
  std::string json;
  std::size_t size;
  bool real;
};
enum class Rewards { AtEpisodeEnd, EachStep };

// Shapes are row-major: {height, width} for a grey frame, {height, width, 3} for a colour one.
inline Observations bytes(const std::vector<int>& shape) { return {{detail::Declared{"", "uint8", shape}}}; }
inline Observations floats(const std::vector<int>& shape) { return {{detail::Declared{"", "float32", shape}}}; }
inline Observations doubles(const std::vector<int>& shape) { return {{detail::Declared{"", "float64", shape}}}; }
// Several arrays. One with the name action_mask holds 1 for each legal choice, and 0 for the others.
inline Observations named(const std::vector<std::pair<std::string, Observations>>& arrays) {
  Observations all;
  for (const auto& entry : arrays)
    for (const detail::Declared& array : entry.second.arrays)
      all.arrays.push_back({entry.first, array.dtype, array.shape});
  return all;
}
// One choice for each entry, from 0 to that entry less one.
inline Actions choices(const std::vector<int>& sizes) {
  return {"{\"choices\": [" + detail::join(sizes, ", ") + "]}", sizes.size(), false};
}
// Real numbers between finite bounds. Ask for them with act<float>().
inline Actions ranges(const std::vector<double>& low, const std::vector<double>& high) {
  const std::string bounds = "\"low\": [" + detail::join(low, ", ") + "], \"high\": [" + detail::join(high, ", ") + "]";
  return {"{" + bounds + "}", low.size(), true};
}

// A copy of one observation. It is made from a contiguous container, a plain array of any number of dimensions,
// {pointer, count} or numbers in braces; or from several of these in braces, as in {frame, {speed, wind}}.
struct Arrays {
  std::vector<detail::Given> given;

  template <class Value>
  Arrays(const Value* values, std::size_t count) : given(1, detail::given(values, count)) {}
  template <class Container, class = decltype(std::declval<const Container&>().data())>
  Arrays(const Container& values) : Arrays(values.data(), static_cast<std::size_t>(values.size())) {}
  template <class Row, std::size_t Rows, class Value = typename std::remove_all_extents<Row>::type>
  Arrays(const Row (&values)[Rows]) : Arrays(reinterpret_cast<const Value*>(values), sizeof values / sizeof(Value)) {}
  template <class Value,
            class = typename std::enable_if<std::is_arithmetic<Value>::value || std::is_enum<Value>::value>::type>
  Arrays(std::initializer_list<Value> values) : Arrays(values.begin(), values.size()) {}
  Arrays(const std::vector<bool>& mask) : Arrays(std::string(mask.begin(), mask.end())) {}
  Arrays(std::initializer_list<Arrays> several) : Arrays(std::vector<Arrays>(several)) {}
  Arrays(const std::vector<Arrays>& several) {
    for (const Arrays& one : several) given.insert(given.end(), one.given.begin(), one.given.end());
  }
};

// A program has one Agent, and uses it from one thread at a time.
class Agent {
 public:
  Agent(const Observations& observations, const Actions& actions, Rewards rewards = Rewards::AtEpisodeEnd)
      : declared_(observations.arrays), real_actions_(actions.real) {
    if (!attached()) {
      std::fputs("rlrun starts this program: python -m rlrun env=external env.command=PROGRAM\n", stderr);
      std::exit(2);
    }
    std::string arrays;
    for (const detail::Declared& array : declared_) arrays += (arrays.empty() ? "" : ", ") + detail::json(array);
    send("rlrun 1 {\"observation\": " + (is_named() ? "[" + arrays + "]" : arrays) + ", \"action\": " + actions.json +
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

  // The action for an observation. If rlrun has finished, the program exits with status 0.
  template <class Action = int>
  std::vector<Action> act(const Arrays& observation) {
    if (real_actions_ && !std::is_floating_point<Action>::value)
      throw std::logic_error("rlrun: the actions are ranges, so call act<float>()");
    if (!next_episode()) std::exit(0);
    send_observation("obs", observation);
    std::string rest;
    if (!receive("action", rest)) std::exit(0);
    const std::vector<double> action = detail::numbers(rest);
    return std::vector<Action>(action.begin(), action.end());
  }
  template <class Action = int, class Value>
  std::vector<Action> act(const Value* values, std::size_t count) {
    return act<Action>(Arrays(values, count));
  }

  // With Rewards::EachStep: once after each act().
  void reward(double value) { send("reward " + detail::join(std::vector<double>{value}, "") + "\n"); }

  // Just before end_episode(), if only a time limit ended the episode: the observation that would have come next.
  void time_limit(const Arrays& observation) { send_observation("final", observation); }

  // With Rewards::AtEpisodeEnd: one reward for each act() of the episode. Otherwise none.
  template <class Container = std::vector<double>>
  void end_episode(const Container& rewards = Container()) {
    send("end " + detail::join(rewards, " ") + "\n");
    playing_ = false;
  }

 private:
  bool is_named() const { return declared_.size() != 1 || !declared_[0].name.empty(); }

  void send_observation(std::string message, const Arrays& observation) {
    // rlrun sees only sizes, which may agree although named arrays are given in another order.
    if (is_named()) detail::check(declared_, observation.given);
    for (const detail::Given& array : observation.given) message += " " + std::to_string(array.data.size());
    message += "\n";
    for (const detail::Given& array : observation.given) message += array.data;
    send(message);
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

  std::vector<detail::Declared> declared_;
  std::string unread_;
  std::uint64_t seed_ = 0;
  bool playing_ = false;
  bool real_actions_;
};

// Gathers what a controller of your own saw and did, in memory, and saves it as an .npz file for pretrain.data.
class Recorder {
 public:
  Recorder(const Observations& observations, const Actions& actions)
      : declared_(observations.arrays), actions_(actions), arrays_(declared_.size()) {}

  // One step: an observation as for Agent::act(), and the action that was taken on it.
  template <class Container>
  void record(const Arrays& observation, const Container& action) {
    detail::check(declared_, observation.given);
    const std::size_t size = static_cast<std::size_t>(std::end(action) - std::begin(action));
    if (size != actions_.size)
      throw std::invalid_argument("rlrun: the action has " + std::to_string(size) + " values, but " +
                                  std::to_string(actions_.size) + " were declared");
    for (std::size_t i = 0; i < arrays_.size(); ++i) arrays_[i] += observation.given[i].data;
    for (const auto value : action) {
      if (actions_.real) amounts_.push_back(static_cast<float>(value));
      else choices_.push_back(static_cast<std::int64_t>(value));
    }
    starts_.push_back(starts_.size() == ended_);
  }
  template <class Value>
  void record(const Arrays& observation, std::initializer_list<Value> action) {
    record(observation, std::vector<Value>(action));
  }

  // Rewards are optional. Give one for each step, here or to end_episode(), in all episodes or in none.
  void reward(double value) { rewards_.push_back(value); }

  // Just before end_episode(), if only a time limit ended the episode. Logs hold no final observation.
  void time_limit() { truncated_ = true; }

  template <class Container = std::vector<double>>
  void end_episode(const Container& rewards = Container()) {
    for (const auto value : rewards) reward(static_cast<double>(value));
    if (!rewards_.empty() && rewards_.size() != starts_.size())
      throw std::invalid_argument("rlrun: " + std::to_string(starts_.size()) + " steps were recorded, but " +
                                  std::to_string(rewards_.size()) + " rewards");
    terminated_.resize(starts_.size());
    if (starts_.size() > ended_) terminated_.back() = !truncated_;
    ended_ = starts_.size();
    truncated_ = false;
  }

  // Writes the episodes that have ended.
  void save(const std::string& path) const {
    if (!ended_) throw std::logic_error("rlrun: there is nothing to save before the first end_episode()");
    detail::NpzWriter file(path);
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const detail::Declared& array = declared_[i];
      const std::string type = array.dtype[0] + std::to_string(detail::element_bytes(array.dtype));
      file.add(array.name.empty() ? "obs" : "obs." + array.name, type, ended_, array.shape, arrays_[i].data());
    }
    const std::vector<int> shape = {static_cast<int>(actions_.size)};
    if (actions_.real) file.add("actions", "f4", ended_, shape, amounts_.data());
    else file.add("actions", "i8", ended_, actions_.size > 1 ? shape : std::vector<int>(), choices_.data());
    if (rewards_.size() >= ended_) file.add("rewards", "f8", ended_, {}, rewards_.data());
    file.add("episode_starts", "b1", ended_, {}, starts_.data());
    file.add("terminated", "b1", ended_, {}, terminated_.data());
    file.close();
  }

 private:
  std::vector<detail::Declared> declared_;
  Actions actions_;
  std::vector<std::string> arrays_;
  std::vector<std::int64_t> choices_;
  std::vector<float> amounts_;
  std::vector<double> rewards_;
  std::vector<std::uint8_t> starts_, terminated_;
  std::size_t ended_ = 0;  // steps in the episodes that have ended
  bool truncated_ = false;
};

}  // namespace rlrun

#endif  // RLRUN_HPP
