// A segment of a trace, and its plans at the sizes that calls have brought.
#pragma once

#include <list>

#include "core/plans/templates.hpp"
#include "core/tracing/segment.hpp"

namespace opdock::core {

class PlannedBackward;

// All that a call at one size needs. Immutable once it is shared.
struct Bound {
  Binding binding;
  std::shared_ptr<const PlannedBackward> backward{};
};

// Thread-safe.
class PlannedSegment {
 public:
  // `backward` is the tape of the trace, if it left one.
  PlannedSegment(Segment segment, std::shared_ptr<Templates> templates,
                 std::shared_ptr<const PlannedBackward> backward = nullptr);

  const Segment& segment() const { return segment_; }
  const std::shared_ptr<Templates>& templates() const { return templates_; }
  // Whether a binding follows from the descriptors of the arguments alone.
  bool reads_no_sizes() const { return given_.empty(); }

  // Null if forward might do otherwise with these arguments. `sizes` has those of the earlier
  // segments, and gets this one's.
  std::shared_ptr<const Bound> bind(Context& context, Inputs arguments, Shape& sizes,
                                    std::span<const TensorRef> parameters, Folds& folds) const;
  // Runs it and its cut. Gives what that gave, or none as `bind` does.
  std::optional<OwnedValue> run(Context& context, Carried& carried,
                                std::span<const TensorRef> parameters, Folds& folds) const;
  // Lets go of what was folded from other parameters.
  void follow(std::span<const TensorRef> parameters) const;

 private:
  // One size that has been bound.
  struct Known {
    std::vector<DescriptorRef> descs;
    std::vector<int> room_axes;  // of the appendable arguments
    Shape given;
    Shape sizes;  // of its own terms
    std::shared_ptr<const Bound> bound;
    int64_t bytes;
  };

  void read_elements(Context& context, Inputs arguments, Shape& sizes) const;
  std::shared_ptr<const Bound> find(Inputs arguments, Shape& sizes) const;
  void remember(Inputs arguments, const Shape& sizes, std::shared_ptr<const Bound> bound) const;

  Segment segment_;
  std::shared_ptr<Templates> templates_;
  std::shared_ptr<const PlannedBackward> backward_;
  std::vector<SizeId> given_;  // the sizes that it reads from data, or from earlier segments

  mutable std::mutex mutex_;
  mutable std::list<Known> known_;  // the latest used first
  mutable int64_t bytes_ = 0;
  // At the size that was bound last, from which the next one may differ little.
  mutable std::unique_ptr<Instance> instance_;
};

using PlannedSegmentRef = std::shared_ptr<const PlannedSegment>;

}  // namespace opdock::core
