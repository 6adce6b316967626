// The C++ layer owns, moves and throws. The examples use the rest of it.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <keepfed.hpp>
#include <thread>

using namespace keepfed;
using namespace std::chrono_literals;

#define HOLDS(...) ((__VA_ARGS__) ? void() : throw std::logic_error("line " + std::to_string(__LINE__)))

template <class... Types>
constexpr bool only_move = ((std::is_nothrow_move_constructible_v<Types> &&
                             std::is_nothrow_move_assignable_v<Types> &&
                             !std::is_copy_constructible_v<Types>) && ...);
static_assert(only_move<Ring, Writer, Reader, Replay, Slots, Publisher, Layout, Packer, Stream, Plans,
                        Go, Cache, Tree<Go>, Batch<Go>, Engine, Client, Buffer, Executable, Sampler, Actor>);

static_assert(Timeout(std::chrono::seconds::max()).ns() == KF_FOREVER && Timeout(2ms).ns() == 2000000);

template <class Call>
kf_status status_of(Call call) try {
  call();
  return KF_OK;
} catch (const Error& error) {
  return error.status();
}

static void ring() {
  kf_ring_config config{};
  config.lanes = 1;
  const auto ring = Ring::create_unnamed(".", config);
  Writer first(Ring::open(ring.info().path));
  Writer writer = std::move(first);
  HOLDS(status_of([&] { first.info(); }) == KF_INVALID);
  HOLDS(status_of([&] { Writer{ring, 0}; }) == KF_TAKEN);
  Reader reader(ring);
  HOLDS(reader.read(1ms).empty() && writer.write("a", 1, forever));
  HOLDS(writer.write_batch({{"b", 1}, {"c", 1}}, 0s) == 2 && !writer.reserve(ring.info().max_record_bytes, 0s));
  std::memcpy(writer.reserve(1, 0s), "d", 1);
  writer.commit(1);
  kf_trajectory episode{};
  episode.group = 9;
  HOLDS(writer.write(episode, 0s));
  const auto records = reader.read(forever);
  HOLDS(records.size() == 5 && decode(records[4].data, records[4].length).group == 9);
  HOLDS(encode(episode).size() == records[4].length);

  kf_replay_config window{};
  window.records = window.bytes = 1;
  window.sampling = KF_SAMPLE_FIFO;
  Replay replay(window);
  kf_sample sample[1];
  HOLDS(replay.insert(records[3].data, 1) == 0u && !replay.insert("e", 1));
  HOLDS(replay.sample(sample) && *static_cast<const char*>(sample[0].data) == 'd' && !replay.sample(sample));
  reader.acknowledge();
  HOLDS(ring.lane(0).acknowledged == 5);

  kf_slots_config sizes{};
  sizes.slot_bytes = 4;
  const auto slots = Slots::create_unnamed(".", sizes);
  Publisher(slots).publish(3, "abc", 4);
  char text[4];
  HOLDS(slots.read(3, text, 4, 0s)->number == 3 && text == std::string("abc") && !slots.wait(4, -1s));
}

static void pack_and_plan(const char* model) {
  Packer packer({4});
  Layout layout;
  HOLDS(packer.plan({2, 1}).tokens == 3 && packer.row_lengths() == std::vector<size_t>{4});
  packer.arrange(layout);
  const uint32_t tokens[] = {7, 8};
  std::vector<uint32_t> column(layout.elements());
  layout.write_tokens({{tokens, 2}, {tokens, 1}}, 0, column);
  HOLDS(column == std::vector<uint32_t>{7, 8, 7, 0} && layout.row(0)[1].episode == 1);
  HOLDS(packer.plan_tries({{tokens, 2}, {tokens, 2}}, {2, 2}).tokens == 3);
  packer.arrange(layout);
  layout.write_subtree_ends(column);
  HOLDS(column == std::vector<uint32_t>{3, 2, 3, 4});
  HOLDS(status_of([&] { packer.plan_tries({{tokens, 2}}, {2, 2}); }) == KF_INVALID);
  Stream stream({4}, 8, 5);
  HOLDS(stream.push(6, 3, 0) && stream.deadline() == 5u && !stream.pop(4, layout) && stream.flush(layout));

  kf_workload workload{};
  workload.topology = "v5p:2x2x1";
  workload.mesh = "data=4";
  workload.row_length = workload.batch = 16;
  const Plans plans(read_model_shape(model), workload);
  HOLDS(plans[0].data == 4 && plans.devices(0).size() == 4 && plans.parameter(0, 0).rank > 0);
  HOLDS(status_of([&] { plans[plans.size()]; }) == KF_INVALID && slice("a=2", "a", {8}, 1)[0].start == 4);
}

// Its state is on the heap, so a copy that is missed or never destroyed shows. Whoever makes the
// sum 10 with steps of 1 or 2 wins.
struct Race {
  std::vector<uint32_t> steps;

  uint64_t key() const {
    uint64_t sum = 0;
    for (uint32_t step : steps) sum += step;
    return sum;
  }
  size_t actions() const { return 2; }
  size_t legal_actions(uint32_t* actions) const {
    actions[0] = 0;
    actions[1] = 1;
    return key() < 9 ? 2 : 1;
  }
  void play(uint32_t action) { steps.push_back(action + 1); }
  std::optional<float> outcome() const { return key() == 10 ? std::optional(-1.0f) : std::nullopt; }
  std::optional<uint32_t> winning_action() const {
    return key() >= 8 ? std::optional(static_cast<uint32_t>(9 - key())) : std::nullopt;
  }
};

static void search() {
  const Cache cache(100);
  kf_tree_config config{};
  config.cache = cache.get();
  const kf_exploration none{};
  config.exploration = &none;
  Tree<Race> tree({{2}}, config);
  try {
    tree.search(4, 100, [](auto, auto, auto) { throw 7; });
    HOLDS(false);
  } catch (int thrown) {
    HOLDS(thrown == 7 && tree.info().in_flight == 0);
  }
  const auto flat = [](Leaves<Race>, View<float> logits, View<float> values) {
    for (auto numbers : {logits, values}) std::fill(numbers.begin(), numbers.end(), 0.0f);
  };
  std::thread other([&] { tree.search(4, 3000, flat); });
  tree.search(4, 3000, flat);
  other.join();
  tree.play(*tree.choose());
  HOLDS(tree.root().key() == 4 && tree.edges().size() == 2 && tree.policy().size() == 2);

  Go go(5, 0.5);
  go.play(12);
  const Tree<Go> board(go);
  Batch batch(board, 8);
  const auto leaves = batch.select(10);
  std::vector<float> planes(KF_GO_PLANES * 25);
  write_planes(leaves, planes);
  HOLDS(planes[25 + 12] == 1 && Go(leaves[0]).stones() == go.stones() && go.moves().size() == 25);
  batch.complete(std::vector<float>(26), {0.5f});
  HOLDS(board.info().simulations == 1);
}

static void sample(const char* model) {
  kf_sampler_config config{};
  config.model = model;
  config.max_tokens = 4;
  config.temperature = 1;
  const kf_device_config device{};
  config.device = &device;
  config.slots = config.from_scratch = 1;
  Sampler sampler(config);
  const auto slots = sampler.start({1}, {9});
  HOLDS(slots.size() == 1 && sampler.start({1}, {9}).empty());
  sampler.feed(slots[0], {sampler.step()[0].token});
  HOLDS(sampler.step().size() == 1 && sampler.step().empty());
  sampler.end(slots[0]);
}

int main(int, char** arguments) {
  ring();
  pack_and_plan(arguments[1]);
  search();
  sample(arguments[1]);
}
