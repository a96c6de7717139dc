#include "io/metadata.h"

#include "io/onnx_fields.h"
#include "io/wire.h"

namespace strop {

Metadata metadata_of(const Model& model) {
  Metadata metadata;
  for (FieldReader field(model.extra_fields); field.next();) {
    switch (field.number()) {
      case fields::model::kProducerName:
        metadata.producer_name = field.bytes();
        break;
      case fields::model::kProducerVersion:
        metadata.producer_version = field.bytes();
        break;
      case fields::model::kDomain:
        metadata.domain = field.bytes();
        break;
      case fields::model::kModelVersion:
        metadata.model_version = field.integer();
        break;
      case fields::model::kDocString:
        metadata.description = field.bytes();
        break;
      case fields::model::kMetadata:
        metadata.properties.emplace_back(find_bytes(field.bytes(), fields::entry::kKey),
                                         find_bytes(field.bytes(), fields::entry::kValue));
        break;
    }
  }
  metadata.graph_description = find_bytes(model.graph->extra_fields, fields::graph::kDocString);
  return metadata;
}

}  // namespace strop
