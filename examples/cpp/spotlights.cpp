// An application that draws grey frames, needs six 6-way choices for each, and scores them only at the end.
//
//   g++ -O2 -o spotlights examples/cpp/spotlights.cpp
//   python -m rlrun env=external env.command=./spotlights model=cnn algo=reinforce algo.gamma=0
//
// Six actors stand in six lanes of a stage, each on one of six marks, and each lane has a spotlight.
// A frame earns the share of actors who are lit: an episode returns 8 at best, and 8/6 by chance.
#include <algorithm>
#include <array>
#include <iostream>
#include <numeric>
#include <random>

#include "rlrun.hpp"

constexpr int kSize = 64, kLanes = 6, kMarks = 6, kCell = 10, kActor = 6, kFrames = 8;

using Frame = std::array<std::uint8_t, kSize * kSize>;
using Marks = std::array<int, kLanes>;

Frame draw(const Marks& marks, std::mt19937_64& random) {
  Frame frame;
  frame.fill(static_cast<std::uint8_t>(random() % 32));
  for (int lane = 0; lane < kLanes; ++lane) {
    const int top = 3 + lane * kCell + static_cast<int>(random() % 3);
    const int left = 3 + marks[lane] * kCell + static_cast<int>(random() % 3);
    for (int row = top; row < top + kActor; ++row) std::fill_n(&frame[row * kSize + left], kActor, 255);
  }
  return frame;
}

double share_lit(const Marks& marks, const std::vector<int>& lights) {
  int lit = 0;
  for (int lane = 0; lane < kLanes; ++lane) lit += lights[lane] == marks[lane];
  return static_cast<double>(lit) / kLanes;
}

int main() {
  std::cout << "The stage is ready." << std::endl;  // printing is safe: the header keeps its own channel
  rlrun::Agent agent(rlrun::bytes({kSize, kSize}), rlrun::choices(std::vector<int>(kLanes, kMarks)));

  while (agent.next_episode()) {
    std::mt19937_64 random(agent.seed());
    std::vector<Marks> stood(kFrames);
    std::vector<std::vector<int>> lights;
    for (Marks& marks : stood) {
      for (int& mark : marks) mark = static_cast<int>(random() % kMarks);
      lights.push_back(agent.act(draw(marks, random)));
    }

    std::vector<double> rewards;
    for (int frame = 0; frame < kFrames; ++frame) rewards.push_back(share_lit(stood[frame], lights[frame]));
    std::cout << "The show scored " << std::accumulate(rewards.begin(), rewards.end(), 0.0) << "\n";
    agent.end_episode(rewards);
  }
}
