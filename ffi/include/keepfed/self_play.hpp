// AlphaZero for a game of your own. Include <keepfed.hpp>.
//
// The game is a type that a Tree can search, with these members too, none of which may throw:
//   std::string name() const;
//   std::array<size_t, 3> shape() const;       // planes, height, width
//   void write_planes(float* planes) const;    // they come as zeros
//   std::vector<Symmetry> symmetries() const;  // optional
//   size_t max_moves() const;                  // optional
#ifndef KEEPFED_SELF_PLAY_HPP
#define KEEPFED_SELF_PLAY_HPP

#include <array>

#include "search.hpp"
#include "train.hpp"

namespace keepfed {

// Where each point of a plane goes, and what each action becomes.
struct Symmetry {
  std::vector<uint32_t> points;
  std::vector<uint32_t> actions;
};

struct Choice {
  uint32_t action;
  // For the player who takes it.
  float value;
};

namespace detail {

template <class Game, class = void>
inline constexpr bool has_symmetries = false;
template <class Game>
inline constexpr bool has_symmetries<Game, std::void_t<decltype(&Game::symmetries)>> = true;
template <class Game, class = void>
inline constexpr bool has_max_moves = false;
template <class Game>
inline constexpr bool has_max_moves<Game, std::void_t<decltype(&Game::max_moves)>> = true;

// Calls `call` with the rules of `start`, and with `start` itself.
template <class Game, class Call>
auto with_rules(const Game& start, Call call) {
  auto game = rules<Game>(start.actions());
  const std::string name = start.name();
  const std::array<size_t, 3> shape = start.shape();
  game.name = name.c_str();
  game.planes = shape[0];
  game.height = shape[1];
  game.width = shape[2];
  game.write_planes = [](void*, const void* state, float* planes) noexcept {
    static_cast<const Game*>(state)->write_planes(planes);
  };
  if constexpr (has_max_moves<Game>) game.max_moves = start.max_moves();
  std::vector<uint32_t> points;
  std::vector<uint32_t> actions;
  if constexpr (has_symmetries<Game>) {
    for (const Symmetry& symmetry : start.symmetries()) {
      if (symmetry.points.size() != game.height * game.width ||
          symmetry.actions.size() != game.actions) {
        throw Error(KF_INVALID, "symmetry " + std::to_string(game.symmetries) + " of " + name +
                                    " is no permutation of all points and all actions");
      }
      points.insert(points.end(), symmetry.points.begin(), symmetry.points.end());
      actions.insert(actions.end(), symmetry.actions.begin(), symmetry.actions.end());
      ++game.symmetries;
    }
  }
  game.symmetry_points = points.data();
  game.symmetry_actions = actions.data();
  return call(&game, static_cast<const void*>(std::addressof(start)));
}

}  // namespace detail

// Trains the game that begins at `start`. `worker` is a program that calls `work`, and its arguments.
template <class Game>
void train(const Game& start, const Learner& learner, const std::vector<std::string>& worker) {
  std::vector<const char*> words;
  for (const std::string& word : worker) words.push_back(word.c_str());
  words.push_back(nullptr);
  learner.run_with([&](const kf_learner_config* config) {
    return detail::with_rules(start, [&](const kf_game* game, const void* state) {
      return kf_self_play_run(game, state, config, words.data());
    });
  });
}

// Plays for the learner that started this process, until that has ended.
template <class Game>
void work(const Game& start) {
  check(detail::with_rules(start, kf_self_play_work));
}

template <class Game>
struct Player : detail::Handle<kf_player, kf_player_free> {
  Player(const Game& start, const kf_engine_config& config)
      : Handle(detail::with_rules(start, [&](const kf_game* game, const void* state) {
          return created(kf_player_new, game, state, detail::In(config));
        })) {}

  Choice choose(const Game& state) const {
    Choice choice{};
    check(kf_player_choose(get(), std::addressof(state), &choice.action, &choice.value));
    return choice;
  }
};

}  // namespace keepfed

#endif
