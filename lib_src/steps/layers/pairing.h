// What a layer needs to multiply by Winograd's inner product (kernels/f32/paired.h).
#pragma once

#include "steps/layers/packing.h"

namespace sx {

// For each chunk of the depth: which panels may be paired, and their columns' own terms.
class Pairing {
 public:
  Pairing(Builder& builder, const Layer& layer, const PackedPanels& weights,
          const std::vector<Range>& chunks);

  void declare(Operation& operation) const { operation.reads(place_); }
  kernels::PanelSample sample(const Frame& frame, i64 chunk) const;
  // Fills in what the kernel needs to know of a panel.
  void describe(const Frame& frame, i64 chunk, i64 index, const Panel& panel,
                kernels::PairedGemm& gemm) const;

 private:
  // The floats of one chunk.
  template <class Float>
  struct Record {
    Float *live, *size, *own, *factors, *suits;
  };

  template <class Float>
  Record<Float> record(Float* data, i64 chunk) const;
  void survey(const Record<float>& to, const PackedPanels::View& weights, const Panels& panels,
              Range depth) const;

  i64 cols_, record_floats_;
  Place place_;
};

}  // namespace sx
