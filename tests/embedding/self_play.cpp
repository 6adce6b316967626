// Trains a game from C++, as its own worker, and plays it.
#include <cstdio>
#include <cstdlib>
#include <keepfed.hpp>

#define HOLDS(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)

// Action 0 lets its player move again. The first player wins with 0, 1 and then any answer.
struct Steps {
  std::vector<uint32_t> taken;
  uint32_t mover = 0;
  bool is_mirrored_wrongly = false;

  size_t actions() const { return 2; }
  size_t legal_actions(uint32_t* actions) const {
    size_t count = 0;
    if (taken.size() < 2) actions[count++] = 0;
    actions[count++] = 1;
    return count;
  }
  void play(uint32_t action) {
    taken.push_back(action);
    mover ^= action;
  }
  uint32_t player() const { return mover; }
  std::optional<float> outcome() const {
    if (taken.size() < 3) return std::nullopt;
    return (taken[0] == 0 && taken[1] == 1) == (mover == 0) ? 1.0f : -1.0f;
  }

  std::string name() const { return "steps"; }
  std::array<size_t, 3> shape() const { return {2, 1, 3}; }
  void write_planes(float* planes) const {
    for (size_t at = 0; at < taken.size(); ++at) planes[3 * taken[at] + at] = 1;
  }
  std::vector<keepfed::Symmetry> symmetries() const {
    if (is_mirrored_wrongly) return {{{0, 0, 2}, {0, 1}}};
    return {};
  }
};

int main(int count, char** arguments) {
  if (count > 1) return keepfed::work(Steps{}), 0;

  keepfed::Learner learner;
  learner.settings = R"({"stop": {"steps": 100}, "network": {"blocks": 1, "filters": 16},
    "search": {"simulations": 8}, "replay": {"warm_up": 50}, "learner": {"batch": 8},
    "workers": {"count": 1, "games": 8}})";
  uint64_t steps = 0;
  learner.on_event = [&](const kf_event& event) { steps += event.kind == KF_EVENT_STEP; };
  Steps game;
  game.is_mirrored_wrongly = true;
  try {
    keepfed::train(game, learner, {arguments[0], "work"});
    HOLDS(false);
  } catch (const keepfed::Error& error) {
    HOLDS(error.status() == KF_INVALID && steps == 0);
    HOLDS(std::string(error.what()).find("no permutation of the 3 points") != std::string::npos);
  }
  game = {};
  keepfed::train(game, learner, {arguments[0], "work"});
  HOLDS(steps == 100);

  kf_engine_config config{};
  config.network = "runs/steps";
  config.devices = config.batch = 1;
  // One simulation leaves the choice to the policy, and the value to the network.
  config.simulations = 1;
  const keepfed::Player<Steps> player(game, config);
  std::printf("trained, and played");
  while (!game.outcome()) {
    const keepfed::Choice choice = player.choose(game);
    HOLDS((choice.value > 0) == (game.mover == 0));
    std::printf(" %u", choice.action);
    game.play(choice.action);
  }
  std::printf("\n");
}
