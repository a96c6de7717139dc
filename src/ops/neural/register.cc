#include "ops/families.h"
#include "ops/neural/parts.h"
#include "ops/normalization.h"
#include "ops/recurrent.h"
#include "ops/sampling.h"
#include "ops/window.h"

namespace strop {

void register_neural(Registry& registry) {
  registry.add<Conv>("Conv");
  registry.add<ConvTranspose>("ConvTranspose");
  registry.add<Pool, Pool::Kind::kMax>("MaxPool");
  registry.add<Pool, Pool::Kind::kAverage>("AveragePool");
  registry.add<Pool, Pool::Kind::kLp>("LpPool");

  registry.add<LayerNorm, true>("LayerNormalization", 17);
  registry.add<LayerNorm, false>("RMSNormalization", 23);
  // No opset has these two, but ONNX Runtime's optimiser writes them into the default domain.
  registry.add<LayerNorm, true>("LayerNormalization", 1);
  registry.add<LayerNorm, false>("SimplifiedLayerNormalization", 1);
  registry.add<GroupNorm>("InstanceNormalization");
  registry.add<GroupNorm>("GroupNormalization", 18);
  registry.add<BatchNorm>("BatchNormalization");

  registry.add<Resize>("Resize", 10);
  registry.add<Resize>("Upsample");
  registry.add<GridSample>("GridSample", 16);

  registry.add<Recurrent, Recurrent::Cell::kRnn>("RNN");
  registry.add<Recurrent, Recurrent::Cell::kGru>("GRU");
  registry.add<Recurrent, Recurrent::Cell::kLstm>("LSTM");

  register_neural_formulas(registry);
  register_spatial(registry);
  register_dropout(registry);
}

}  // namespace strop
