// Tree search, and Go. Include <keepfed.hpp>.
#ifndef KEEPFED_SEARCH_HPP
#define KEEPFED_SEARCH_HPP

#include <new>

#include "base.hpp"

namespace keepfed {

// The states that wait for an evaluation.
template <class State>
class Leaves {
 public:
  Leaves(const void* const* states, size_t size) : states_(states), size_(size) {}
  size_t size() const noexcept { return size_; }
  const State& operator[](size_t leaf) const { return *static_cast<const State*>(states_[leaf]); }
  const void* const* get() const noexcept { return states_; }

 private:
  const void* const* states_;
  size_t size_;
};

struct Go : detail::Handle<kf_go, kf_go_free> {
  Go(size_t board_size, float komi, size_t handicap = 0)
      : Handle(created(kf_go_new, board_size, komi, handicap)) {}
  // A copy, as of a leaf.
  explicit Go(const kf_go& go) : Handle(created(kf_go_copy, &go)) {}

  kf_go_info info() const { return detail::info<kf_go_info>(kf_go_get_info, get()); }
  // The move that passes, which is also the number of points.
  uint32_t pass() const { return static_cast<uint32_t>(info().board_size * info().board_size); }
  void play(uint32_t action) { check(kf_go_play(get(), action)); }
  void set_rules(const std::string& rules) { check(kf_go_set_rules(get(), rules.c_str())); }
  bool undo() { return detail::went(kf_go_undo(get())); }
  std::vector<uint32_t> moves() const {
    return detail::list<uint32_t>(pass() + 1, kf_go_get_moves, get());
  }
  std::vector<int8_t> stones() const {
    return detail::filled<int8_t>(pass(), kf_go_get_stones, get());
  }
  std::vector<uint32_t> symmetry(uint32_t symmetry) const {
    return detail::filled<uint32_t>(pass() + 1, kf_go_get_symmetry, get(), symmetry);
  }
};

inline void write_planes(Leaves<kf_go> games, View<float> planes, uint32_t symmetry = 0) {
  check(kf_go_write_planes(games.get(), games.size(), symmetry, planes.data(), planes.size()));
}

struct Cache : detail::Handle<kf_cache, kf_cache_free> {
  explicit Cache(size_t entries) : Handle(created(kf_cache_new, entries)) {}
};

namespace detail {

template <class Game, class = void>
inline constexpr bool has_key = false;
template <class Game>
inline constexpr bool has_key<Game, std::void_t<decltype(&Game::key)>> = true;
template <class Game, class = void>
inline constexpr bool has_winning_action = false;
template <class Game>
inline constexpr bool has_winning_action<Game, std::void_t<decltype(&Game::winning_action)>> = true;
template <class Game, class = void>
inline constexpr bool has_player = false;
template <class Game>
inline constexpr bool has_player<Game, std::void_t<decltype(std::declval<Game&>().player())>> = true;

template <class T, class Value>
int32_t put(const std::optional<Value>& value, T* place) {
  if (value) *place = *value;
  return value.has_value();
}

template <class Game>
kf_game rules(size_t actions) {
  static_assert(alignof(Game) <= 16, "the tree aligns states to 16");
  auto game = sized<kf_game>();
  game.actions = actions;
  game.state_bytes = sizeof(Game);
  game.legal_actions = [](void*, const void* state, uint32_t* legal) noexcept -> size_t {
    return static_cast<const Game*>(state)->legal_actions(legal);
  };
  game.play = [](void*, void* state, uint32_t action) noexcept {
    static_cast<Game*>(state)->play(action);
  };
  game.outcome = [](void*, const void* state, float* value) noexcept {
    return put(static_cast<const Game*>(state)->outcome(), value);
  };
  if constexpr (has_winning_action<Game>) {
    game.winning_action = [](void*, const void* state, uint32_t* action) noexcept {
      return put(static_cast<const Game*>(state)->winning_action(), action);
    };
  }
  if constexpr (has_player<Game>) {
    game.player = [](void*, const void* state) noexcept -> uint32_t {
      return static_cast<const Game*>(state)->player();
    };
  }
  if constexpr (has_key<Game>) {
    game.key = [](void*, const void* state) noexcept -> uint64_t {
      return static_cast<const Game*>(state)->key();
    };
  }
  if constexpr (!std::is_trivially_copyable_v<Game>) {
    game.copy = [](void*, void* to, const void* from) noexcept {
      new (to) Game(*static_cast<const Game*>(from));
    };
    game.destroy = [](void*, void* state) noexcept { static_cast<Game*>(state)->~Game(); };
  }
  return game;
}

}  // namespace detail

// A search of Go, or of a copyable type with these members, none of which may throw:
//   size_t actions() const;
//   size_t legal_actions(uint32_t* actions) const;
//   void play(uint32_t action);
//   std::optional<float> outcome() const;
//   std::optional<uint32_t> winning_action() const;  // optional
//   uint32_t player() const;                         // for extra turns, or one player
//   uint64_t key() const;                            // optional
template <class Game>
class Tree : public detail::Handle<kf_tree, kf_tree_free> {
 public:
  using State = std::conditional_t<std::is_same_v<Game, Go>, kf_go, Game>;

  explicit Tree(const Game& game, const kf_tree_config& config = {})
      : Handle(detail::nested(config, &kf_tree_config::exploration,
                              [&](const kf_tree_config* sized) { return plant(game, sized); })) {}

  kf_tree_info info() const { return detail::info<kf_tree_info>(kf_tree_get_info, get()); }
  const State& root() const { return *static_cast<const State*>(info().state); }
  std::vector<kf_edge> edges() const {
    return detail::list<kf_edge>(info().actions, kf_tree_get_edges, get());
  }
  std::vector<float> policy() const {
    return detail::filled<float>(info().actions, kf_tree_get_policy, get());
  }
  std::optional<uint32_t> choose() const { return detail::maybe<uint32_t>(kf_tree_choose, get()); }
  void play(uint32_t action) { check(kf_tree_play(get(), action)); }
  void set_exploration(const kf_exploration& exploration) {
    check(kf_tree_set_exploration(get(), detail::In(exploration)));
  }

  // Calls evaluate(Leaves<State>, View<float> logits, View<float> values), which may throw.
  template <class Evaluate>
  void search(size_t batch_size, uint32_t simulations, Evaluate&& evaluate) const {
    struct Context {
      Evaluate& evaluate;
      size_t actions;
      detail::Catcher catcher;
    } context{evaluate, info().actions, {}};
    kf_evaluate_fn call = [](void* raw, const void* const* states, size_t count, float* logits,
                             float* values) -> int32_t {
      auto& its = *static_cast<Context*>(raw);
      return its.catcher.threw([&] {
        its.evaluate(Leaves<State>(states, count), View<float>(logits, count * its.actions),
                     View<float>(values, count));
      });
    };
    context.catcher.finish(kf_tree_search(get(), batch_size, simulations, call, &context));
  }

 private:
  static kf_tree* plant(const Game& game, const kf_tree_config* config) {
    if constexpr (std::is_same_v<Game, Go>) {
      return created(kf_tree_new_go, game.get(), config);
    } else {
      const auto rules = detail::rules<Game>(game.actions());
      return created(kf_tree_new, &rules, std::addressof(game), config);
    }
  }
};

template <class Game>
class Batch : public detail::Handle<kf_batch, kf_batch_free> {
 public:
  Batch(const Tree<Game>& tree, size_t capacity)
      : Handle(created(kf_batch_new, tree.get())),
        actions_(tree.info().actions),
        states_(capacity) {}

  Leaves<typename Tree<Game>::State> select(uint32_t simulations) & {
    return {states_.data(), detail::make<size_t>(kf_batch_select, get(), simulations,
                                                 states_.data(), states_.size())};
  }
  void complete(View<const float> logits, View<const float> values) {
    if (logits.size() != values.size() * actions_) {
      throw Error(KF_INVALID, "each leaf needs a logit for every action");
    }
    check(kf_batch_complete(get(), logits.data(), values.data(), values.size()));
  }
  void cancel() { check(kf_batch_cancel(get())); }

 private:
  size_t actions_;
  std::vector<const void*> states_;
};

struct Engine : detail::Handle<kf_engine, kf_engine_free> {
  explicit Engine(const kf_engine_config& config = {})
      : Handle(created(kf_engine_new, detail::In(config))) {}

  // A move, or KF_RESIGN.
  uint32_t decide(const Go& go) { return detail::make<uint32_t>(kf_engine_decide, get(), go.get()); }
  // Black's lead. `dead` gets a 1 for each dead stone.
  float count(const Go& go, View<uint8_t> dead) {
    return detail::make<float>(kf_engine_count, get(), go.get(), dead.data(), dead.size());
  }
  // The mover's value.
  float evaluate(const Go& go, View<float> policy) const {
    return detail::make<float>(kf_engine_evaluate, get(), go.get(), policy.data(), policy.size());
  }
};

}  // namespace keepfed

#endif
