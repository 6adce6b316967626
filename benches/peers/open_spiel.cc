// Prints OpenSpiel's simulations a second, for a board's size and a number of searches.

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "open_spiel/algorithms/mcts.h"
#include "open_spiel/spiel.h"

namespace spiel = open_spiel;

constexpr int kSimulations = 800;

struct Halving : spiel::algorithms::Evaluator {
  std::vector<double> Evaluate(const spiel::State&) override { return {0, 0}; }

  spiel::ActionsAndProbs Prior(const spiel::State& state) override {
    const std::vector<spiel::Action> legal = state.LegalActions();
    spiel::ActionsAndProbs priors;
    priors.reserve(legal.size());
    double prior = 1;
    for (spiel::Action action : legal) priors.emplace_back(action, prior /= 2);
    return priors;
  }
};

int main(int, char** arguments) {
  const int searches = std::atoi(arguments[2]);
  const auto game = spiel::LoadGame(std::string("go(komi=7.5,board_size=") + arguments[1] + ")");
  const auto state = game->NewInitialState();
  spiel::algorithms::MCTSBot bot(*game, std::make_shared<Halving>(), 1.25, kSimulations,
                                 /*max_memory_mb=*/1000, /*solve=*/false, /*seed=*/1,
                                 /*verbose=*/false, spiel::algorithms::ChildSelectionPolicy::PUCT);
  bot.Step(*state);
  const auto started = std::chrono::steady_clock::now();
  for (int search = 0; search < searches; ++search) bot.Step(*state);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - started;
  std::printf("%f\n", searches * kSimulations / seconds.count());
}
