// The driver's functions for streams, events and graphs.

#include <utility>

#include "device.h"

using namespace emulator;

struct CUgraph_st {
  Graph nodes;
};

struct CUgraphExec_st {
  std::shared_ptr<const Graph> nodes;
};

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] {
    require(flags == CU_STREAM_NON_BLOCKING);
    device().streams.insert(*stream = new CUstream_st);
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&] {
    device().orphans.push_back(device().stream(stream).last);
    device().streams.erase(stream);
    delete stream;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] {
    require(!device().stream(stream).capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    device().finish(device().stream(stream).last);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return call(__func__, [&] {
    require(!device().stream(stream).capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    device().enqueue(stream, [] {});
    device().stream(stream).last->after.push_back(event->work);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&] {
    require(flags == CU_EVENT_DEFAULT || flags == CU_EVENT_DISABLE_TIMING);
    *event = new CUevent_st{nullptr, flags == CU_EVENT_DEFAULT};
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] { delete event; });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return call(__func__, [&] {
    require(device().stream(stream).capture.has_value() == (flags == CU_EVENT_RECORD_EXTERNAL));
    if (flags == CU_EVENT_RECORD_EXTERNAL)
      return device().enqueue(stream,
                              [=] { event->work = std::make_shared<Work>(Work{.finished_at = device().clock}); });
    device().enqueue(stream, [] {});
    event->work = device().stream(stream).last;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuEventQuery(CUevent event) {
  return call(__func__, [&] { require(!event->work || !event->work->action, CUDA_ERROR_NOT_READY); });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] { device().finish(event->work); });
}

#undef cuEventElapsedTime  // Drivers for CUDA 12 have only the first version.
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  return call(__func__, [&] {
    require(first->is_timed && second->is_timed && first->work && second->work, CUDA_ERROR_INVALID_HANDLE);
    require(!first->work->action && !second->work->action, CUDA_ERROR_NOT_READY);
    *milliseconds = static_cast<float>((second->work->finished_at - first->work->finished_at) * 1e-3);
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    require(mode == CU_STREAM_CAPTURE_MODE_RELAXED && stream != nullptr && !device().stream(stream).capture);
    stream->capture.emplace();
    stream->ends_in_kernel = false;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call(__func__, [&] {
    *status = device().stream(stream).capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call(__func__,
              [&] { *graph = new CUgraph_st{std::exchange(device().stream(stream).capture, std::nullopt).value()}; });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return call(__func__, [&] { *executable = new CUgraphExec_st{std::make_shared<Graph>(graph->nodes)}; });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call(__func__, [&] {
    device().enqueue(stream, [nodes = executable->nodes] {
      for (const auto& node : *nodes) node();
    });
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&] { delete executable; });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { delete graph; });
}
