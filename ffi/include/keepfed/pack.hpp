// The packer. Include <keepfed.hpp>.
#ifndef KEEPFED_PACK_HPP
#define KEEPFED_PACK_HPP

#include "base.hpp"

namespace keepfed {

// Each write fills `out` with whole rows, from `first_row` on.
struct Layout : detail::Handle<kf_layout, kf_layout_free> {
  Layout() : Handle(created(kf_layout_new)) {}

  kf_layout_info info() const { return detail::info<kf_layout_info>(kf_layout_get_info, get()); }
  // The length of a whole column.
  size_t elements() const {
    const auto shape = info();
    return shape.micro_batches * shape.micro_batch_rows * shape.row_length;
  }
  void pad(size_t micro_batches) { check(kf_layout_pad(get(), micro_batches)); }
  std::vector<kf_segment> row(size_t row) const {
    return detail::list<kf_segment>(info().row_length, kf_layout_get_row, get(), row);
  }
  // How many of `out` count.
  size_t offsets(size_t first_row, size_t rows, View<uint32_t> out) const {
    return detail::make<size_t>(kf_layout_get_offsets, get(), first_row, rows, out.data(),
                                out.size());
  }

  void write_tokens(View<const kf_tokens> episodes, uint32_t padding, View<uint32_t> out,
                    size_t first_row = 0) const {
    check(kf_layout_write_tokens(get(), first_row, episodes.data(), episodes.size(), padding,
                                 out.data(), out.size()));
  }
  void write_targets(View<const kf_tokens> episodes, uint32_t padding, View<uint32_t> out,
                     size_t first_row = 0) const {
    check(kf_layout_write_targets(get(), first_row, episodes.data(), episodes.size(), padding,
                                  out.data(), out.size()));
  }
  void write_values(View<const kf_floats> episodes, View<float> out, size_t first_row = 0) const {
    check(kf_layout_write_values(get(), first_row, episodes.data(), episodes.size(), out.data(),
                                 out.size()));
  }
  void write_constants(View<const float> episodes, View<float> out, size_t first_row = 0) const {
    check(kf_layout_write_constants(get(), first_row, episodes.data(), episodes.size(), out.data(),
                                    out.size()));
  }
  void write_segments(View<uint32_t> out, size_t first_row = 0) const {
    check(kf_layout_write_segments(get(), first_row, out.data(), out.size()));
  }
  void write_positions(View<uint32_t> out, size_t first_row = 0) const {
    check(kf_layout_write_positions(get(), first_row, out.data(), out.size()));
  }
  void write_subtree_ends(View<uint32_t> out, size_t first_row = 0) const {
    check(kf_layout_write_subtree_ends(get(), first_row, out.data(), out.size()));
  }
};

namespace detail {

inline In<kf_pack_config> with_buckets(kf_pack_config config, View<const size_t> buckets) {
  config.buckets = buckets.data();
  config.bucket_count = buckets.size();
  return In(config);
}

}  // namespace detail

struct Packer : detail::Handle<kf_packer, kf_packer_free> {
  explicit Packer(View<const size_t> buckets, const kf_pack_config& config = {})
      : Handle(created(kf_packer_new, detail::with_buckets(config, buckets))) {}

  kf_pack_summary plan(View<const uint32_t> lengths) {
    check(kf_packer_plan(get(), lengths.data(), lengths.size()));
    return detail::info<kf_pack_summary>(kf_packer_get_summary, get());
  }
  kf_pack_summary plan_tries(View<const kf_tokens> episodes, View<const uint32_t> contexts) {
    if (contexts.size() != episodes.size()) throw Error(KF_INVALID, "give one context an episode");
    check(kf_packer_plan_tries(get(), episodes.data(), contexts.data(), episodes.size()));
    return detail::info<kf_pack_summary>(kf_packer_get_summary, get());
  }
  std::vector<uint32_t> rows(size_t episodes) const {
    return detail::filled<uint32_t>(episodes, kf_packer_get_rows, get());
  }
  std::vector<size_t> row_lengths() const {
    return detail::list<size_t>(KF_MAX_BUCKETS, kf_packer_get_row_lengths, get());
  }
  void arrange(Layout& layout, size_t row_length = 0) const {
    check(kf_packer_arrange(get(), row_length, layout.get()));
  }
};

struct Stream : detail::Handle<kf_stream, kf_stream_free> {
  Stream(View<const size_t> buckets, size_t window, uint64_t max_wait,
         const kf_pack_config& config = {})
      : Handle(created(kf_stream_new, detail::with_buckets(config, buckets), window, max_wait)) {}

  // Whether it will come out.
  bool push(uint32_t episode, size_t length, uint64_t now) {
    return detail::make<uint32_t>(kf_stream_push, get(), episode, length, now) != 0;
  }
  [[nodiscard]] bool pop(uint64_t now, Layout& layout) {
    return detail::went(kf_stream_pop(get(), now, layout.get()));
  }
  [[nodiscard]] bool flush(Layout& layout) {
    return detail::went(kf_stream_flush(get(), layout.get()));
  }
  std::optional<uint64_t> deadline() const {
    return detail::maybe<uint64_t>(kf_stream_get_deadline, get());
  }
  kf_pack_summary summary() const {
    return detail::info<kf_pack_summary>(kf_stream_get_summary, get());
  }
};

}  // namespace keepfed

#endif
