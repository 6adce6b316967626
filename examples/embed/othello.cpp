// AlphaZero for a game of your own: Othello, through the static library.
//
//   othello train [MINUTES]              learns from nothing, into runs/othello
//   othello match [GAMES [SIMULATIONS]]  plays that network against the untrained one
#include <bitset>
#include <iostream>
#include <keepfed.hpp>
#include <random>

namespace {

constexpr uint32_t kPoints = 64;
constexpr uint32_t kPass = kPoints;
constexpr uint64_t kNotFirstColumn = 0xfefefefefefefefe;
constexpr uint64_t kNotLastColumn = 0x7f7f7f7f7f7f7f7f;

// Each disc, one step on in one of the eight directions.
uint64_t step(uint64_t discs, int direction) {
  constexpr int kShifts[] = {1, 7, 8, 9};
  constexpr uint64_t kUp[] = {kNotFirstColumn, kNotLastColumn, ~uint64_t{0}, kNotFirstColumn};
  constexpr uint64_t kDown[] = {kNotLastColumn, kNotFirstColumn, ~uint64_t{0}, kNotLastColumn};
  const int line = direction / 2;
  return direction % 2 == 0 ? discs << kShifts[line] & kUp[line]
                            : discs >> kShifts[line] & kDown[line];
}

// The discs of `other` that follow any of `from` in an unbroken line.
uint64_t line_of(uint64_t from, uint64_t other, int direction) {
  uint64_t line = step(from, direction) & other;
  for (int length = 1; length < 6; ++length) line |= step(line, direction) & other;
  return line;
}

uint64_t moves_of(uint64_t own, uint64_t other) {
  uint64_t ends = 0;
  for (int direction = 0; direction < 8; ++direction) {
    ends |= step(line_of(own, other, direction), direction);
  }
  return ends & ~(own | other);
}

// An action is the point 8 * row + column, or the pass of a player who has no other move.
struct Othello {
  // The discs of the player to move, and of the other one.
  uint64_t own = uint64_t{1} << 28 | uint64_t{1} << 35;
  uint64_t other = uint64_t{1} << 27 | uint64_t{1} << 36;

  size_t actions() const { return kPoints + 1; }

  size_t legal_actions(uint32_t* actions) const {
    const uint64_t moves = moves_of(own, other);
    size_t count = 0;
    for (uint32_t point = 0; point < kPoints; ++point) {
      if (moves >> point & 1) actions[count++] = point;
    }
    if (count == 0) actions[count++] = kPass;
    return count;
  }

  void play(uint32_t action) {
    if (action != kPass) {
      const uint64_t disc = uint64_t{1} << action;
      uint64_t turned = 0;
      for (int direction = 0; direction < 8; ++direction) {
        const uint64_t line = line_of(disc, other, direction);
        if (step(line, direction) & own) turned |= line;
      }
      own |= disc | turned;
      other &= ~turned;
    }
    std::swap(own, other);
  }

  std::optional<float> outcome() const {
    if (moves_of(own, other) != 0 || moves_of(other, own) != 0) return std::nullopt;
    const size_t own_discs = std::bitset<kPoints>(own).count();
    const size_t other_discs = std::bitset<kPoints>(other).count();
    return static_cast<float>((own_discs > other_discs) - (own_discs < other_discs));
  }

  // What self-play needs beside the rules.

  std::string name() const { return "othello"; }

  std::array<size_t, 3> shape() const { return {5, 8, 8}; }

  void write_planes(float* planes) const {
    for (uint64_t plane : {own, other, ~(own | other), moves_of(own, other), moves_of(other, own)}) {
      for (uint32_t point = 0; point < kPoints; ++point) *planes++ = plane >> point & 1;
    }
  }

  std::vector<keepfed::Symmetry> symmetries() const {
    std::vector<keepfed::Symmetry> all(8);
    for (uint32_t kind = 0; kind < all.size(); ++kind) {
      for (uint32_t point = 0; point < kPoints; ++point) {
        const uint32_t row = kind & 1 ? 7 - point / 8 : point / 8;
        const uint32_t column = kind & 2 ? 7 - point % 8 : point % 8;
        all[kind].points.push_back(kind & 4 ? 8 * column + row : 8 * row + column);
      }
      all[kind].actions = all[kind].points;
      all[kind].actions.push_back(kPass);
    }
    return all;
  }
};

void train(double minutes) {
  keepfed::Learner learner;
  learner.settings = R"({"stop": {"minutes": )" + std::to_string(minutes) + "}}";
  learner.on_event = [](const kf_event& event) {
    if (event.kind != KF_EVENT_STEP) {
      std::cerr << event.text << '\n';
    } else if (event.step % 500 == 0) {
      std::cerr << "step " << event.step << '\n';
    }
  };
  // This program is its own worker.
  keepfed::train(Othello{}, learner, {"/proc/self/exe", "work"});
}

keepfed::Player<Othello> load(const char* network, uint32_t simulations) {
  kf_engine_config config{};
  config.network = network;
  config.simulations = simulations;
  config.devices = 1;
  return {Othello{}, config};
}

void match(int games, uint32_t simulations) {
  const auto trained = load("runs/othello", simulations);
  const auto untrained = load("runs/othello/networks/step-00000000.safetensors", simulations);
  std::mt19937 random(1);
  int wins = 0;
  for (int number = 0; number < games; ++number) {
    Othello game;
    // Four random moves keep the games apart.
    for (int move = 0; move < 4; ++move) {
      uint32_t legal[kPoints];
      const size_t count = game.legal_actions(legal);
      game.play(legal[random() % count]);
    }
    bool is_trained = number % 2 == 0;
    for (; !game.outcome(); is_trained = !is_trained) {
      game.play((is_trained ? trained : untrained).choose(game).action);
    }
    wins += *game.outcome() == (is_trained ? 1 : -1);
    if (number % 10 == 9) std::cerr << wins << " of " << number + 1 << '\n';
  }
  std::cout << "won " << wins << " of " << games << " games\n";
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string command = count > 1 ? arguments[1] : "";
  const auto number = [&](int at, double usual) {
    return at < count ? std::stod(arguments[at]) : usual;
  };
  if (command == "work") {
    keepfed::work(Othello{});
  } else if (command == "train") {
    train(number(2, 10));
  } else if (command == "match") {
    match(static_cast<int>(number(2, 100)), static_cast<uint32_t>(number(3, 100)));
  } else {
    std::cerr << "usage: othello train [MINUTES] | match [GAMES [SIMULATIONS]]\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << "othello: " << error.what() << '\n';
  return 1;
}
