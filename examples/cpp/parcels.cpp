// A cart on a rail catches parcels that fall through the wind. A camera shows the parcel, and two sensors give the
// cart's position and the wind. The program has a rule of its own, which follows the parcel and ignores the wind.
//
//   parcels --record rule.npz      plays the rule, and logs it for pretrain.data
//   parcels                        is how rlrun starts it, to train
//   parcels --policy policy.onnx   plays an exported policy beside the rule; build with -DWITH_ONNX
//
// docs/domains/external.md has the commands.
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <random>

#include "rlrun.hpp"
#ifdef WITH_ONNX
#include "rlrun_onnx.hpp"
#endif

constexpr int kSize = 48, kParcel = 4, kSteps = 6, kEpisodes = 1000;
constexpr float kPixel = 100, kMove = 400, kReach = 300;  // in millimetres
enum Move { kLeft, kStay, kRight };

const rlrun::Observations kObservations =
    rlrun::named({{"frame", rlrun::bytes({kSize, kSize})}, {"sensors", rlrun::floats({2})}});
const rlrun::Actions kActions = rlrun::choices({3});

struct View {
  std::array<std::uint8_t, kSize * kSize> frame;
  std::array<float, 2> sensors;  // the cart's position in mm, and the wind in m/s
};

class Drop {
 public:
  explicit Drop(std::uint64_t seed)
      : random_(seed), release_(uniform(1800, 3000)), wind_(uniform(-8, 8)), cart_(uniform(2000, 2800)) {}

  View view() {
    View view;
    for (std::uint8_t& pixel : view.frame) pixel = static_cast<std::uint8_t>(random_() % 16);
    const int top = 2 + 8 * step_, left = static_cast<int>(std::lround(parcel() / kPixel)) - kParcel / 2;
    for (int row = top; row < top + kParcel; ++row) std::fill_n(&view.frame[row * kSize + left], kParcel, 255);
    view.sensors = {cart_, wind_};
    return view;
  }

  // Returns the reward: 1 for a catch, at the last step.
  double play(int move) {
    cart_ += static_cast<float>(move - kStay) * kMove;
    ++step_;
    return over() && std::abs(cart_ - parcel()) < kReach;
  }

  bool over() const { return step_ == kSteps; }

 private:
  float uniform(float low, float high) { return std::uniform_real_distribution<float>(low, high)(random_); }
  float parcel() const { return release_ + 200 * wind_ * static_cast<float>(step_ * step_) / (kSteps * kSteps); }

  std::mt19937_64 random_;
  float release_, wind_, cart_;
  int step_ = 0;
};

int rule(const View& view) {
  const auto corner = std::max_element(view.frame.begin(), view.frame.end()) - view.frame.begin();
  const float gap = static_cast<float>(corner % kSize + kParcel / 2) * kPixel - view.sensors[0];
  return gap < -kMove / 2 ? kLeft : gap > kMove / 2 ? kRight : kStay;
}

void train() {
  rlrun::Agent agent(kObservations, kActions, rlrun::Rewards::EachStep);
  while (agent.next_episode()) {
    for (Drop drop(agent.seed()); !drop.over();) {
      const View view = drop.view();
      agent.reward(drop.play(agent.act({view.frame, view.sensors})[0]));
    }
    agent.end_episode();
  }
}

void record(const std::string& path) {
  rlrun::Recorder log(kObservations, kActions);
  double caught = 0;
  for (int seed = 0; seed < kEpisodes; ++seed) {
    for (Drop drop(seed); !drop.over();) {
      const View view = drop.view();
      const int move = rule(view);
      const double reward = drop.play(move);
      log.record({view.frame, view.sensors}, {move});
      log.reward(reward);
      caught += reward;
    }
    log.end_episode();
  }
  log.save(path);
  std::cout << "The rule caught " << caught << " of " << kEpisodes << " parcels.\n";
}

#ifdef WITH_ONNX
// The seeds are new: the policy has seen those of the logs.
void compare(const std::string& path) {
  rlrun::Policy policy(path, kObservations);
  double by_policy = 0, by_rule = 0;
  for (int seed = kEpisodes; seed < 2 * kEpisodes; ++seed) {
    policy.reset();
    for (Drop drop(seed); !drop.over();) {
      const View view = drop.view();
      by_policy += drop.play(policy.act({view.frame, view.sensors})[0]);
    }
    for (Drop drop(seed); !drop.over();) by_rule += drop.play(rule(drop.view()));
  }
  std::cout << "Of " << kEpisodes << " parcels the policy caught " << by_policy << " and the rule " << by_rule << ".\n";
}
#else
void compare(const std::string&) { throw std::runtime_error("--policy needs a build with -DWITH_ONNX."); }
#endif

int main(int argc, char** argv) try {
  const std::string option = argc == 3 ? argv[1] : "";
  if (argc == 1) train();
  else if (option == "--record") record(argv[2]);
  else if (option == "--policy") compare(argv[2]);
  else throw std::runtime_error("usage: parcels [--record FILE.npz | --policy FILE.onnx]");
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
