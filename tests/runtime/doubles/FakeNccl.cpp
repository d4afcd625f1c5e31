#include "tests/runtime/doubles/FakeNccl.h"

#include "runtime/transport/ThreadTransport.h"
#include "tests/runtime/doubles/FakeDevice.h"

#include <ATen/ops/from_blob.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <nccl.h>
#include <set>
#include <thread>

namespace fake_nccl {

using schedc::Transport;
using schedc::fake::Bytes;
using schedc::fake::reportViolation;
using Kernel = std::function<void(Transport &)>;

/// What a communicator's kernels still need after it has been aborted.
struct Wire {
  std::unique_ptr<Transport> end;
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<int> running = 0;
};

struct Clique {
  std::vector<std::unique_ptr<Transport>> ends;
  std::atomic<int> missing;
};

struct GroupedCall {
  ncclComm_t comm;
  cudaStream_t stream;
  int peer;
  bool isSend;
  Kernel kernel;
};

std::mutex registry;
std::map<std::string, std::shared_ptr<Clique>> cliques;
thread_local std::optional<std::vector<GroupedCall>> openGroup;
thread_local std::shared_ptr<Wire> newestWire;
thread_local std::vector<int> ctaLimits;

at::Tensor tensorAt(const void *address, size_t count, ncclDataType_t type) {
  const std::map<ncclDataType_t, at::ScalarType> types = {
      {ncclUint8, at::kByte}, {ncclFloat32, at::kFloat}, {ncclFloat64, at::kDouble}};
  return at::from_blob(const_cast<void *>(address), {static_cast<int64_t>(count)}, types.at(type));
}

Bytes bytesAt(const void *address, size_t count, ncclDataType_t type) {
  return {address, tensorAt(address, count, type).nbytes()};
}

/// A handle is the stream's number on the current device, counted from 1.
c10::Stream streamOf(cudaStream_t handle) {
  return c10::Stream(c10::Stream::UNSAFE, schedc::fake::currentStream().device(),
                     reinterpret_cast<intptr_t>(handle) - 1);
}

} // namespace fake_nccl

using namespace fake_nccl;

// NOLINTBEGIN(readability-identifier-naming): the names are NCCL's.
struct ncclComm {
  int rank;
  int size;
  std::shared_ptr<Clique> clique;
  std::shared_ptr<Wire> wire = std::make_shared<Wire>();
  /// The thread of the latest call.
  std::atomic<std::thread::id> host = {};
  std::set<int> connected = {};
  /// The call in progress, which reaches its stream after some polls.
  std::function<void()> pending = {};
  unsigned pollsLeft = 0;
  bool waitsForKernels = false;

  ncclResult_t issue(cudaStream_t stream, const std::vector<Bytes> &memory, Kernel kernel) {
    if (pending || clique->missing > 0)
      reportViolation("NCCL was called while an earlier call was in progress");
    pollsLeft = schedc::fake::roll(3);
    host = std::this_thread::get_id();
    pending = [stream, memory, wire = wire, kernel = std::move(kernel)] {
      ++wire->running;
      schedc::fake::launch(streamOf(stream), memory, [=] {
        try {
          if (wire->error == ncclSuccess)
            kernel(*wire->end);
        } catch (const std::exception &) {
          wire->error = ncclInvalidUsage;
        }
        --wire->running;
      });
    };
    return ncclInProgress;
  }

  ncclResult_t transfer(cudaStream_t stream, Bytes memory, int peer, bool isSend, Kernel kernel) {
    if (openGroup) {
      openGroup->push_back({this, stream, peer, isSend, std::move(kernel)});
      return ncclSuccess;
    }
    if (!connected.contains(peer))
      reportViolation("an edge was used before it was connected");
    return issue(stream, {memory}, std::move(kernel));
  }
};

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited" : "invalid usage";
}
const char *ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetVersion(int *version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  static std::atomic<int> made = 0;
  const int number = ++made;
  *uniqueId = {};
  std::memcpy(std::end(uniqueId->internal) - sizeof number, &number,
              sizeof number); // After many zeros.
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
  if (config->blocking != 0)
    reportViolation("a blocking communicator cannot be aborted safely");
  ctaLimits.push_back(config->maxCTAs == NCCL_CONFIG_UNDEF_INT ? 0 : config->maxCTAs);
  const std::lock_guard lock(registry);
  std::shared_ptr<Clique> &clique = cliques[std::string(commId.internal, sizeof commId.internal)];
  if (!clique)
    clique = std::make_shared<Clique>(schedc::makeThreadTransports(nranks), nranks);
  *comm = new ncclComm{rank, nranks, clique};
  (newestWire = (*comm)->wire)->end = std::move(clique->ends[rank]);
  --clique->missing;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  if (comm->pending && std::this_thread::get_id() == comm->host && comm->pollsLeft-- == 0)
    std::exchange(comm->pending, nullptr)();
  const bool isBusy = comm->pending || comm->clique->missing > 0 ||
                      (comm->waitsForKernels && comm->wire->running > 0);
  *asyncError = comm->wire->error != ncclSuccess ? comm->wire->error.load()
                : isBusy                         ? ncclInProgress
                                                 : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->waitsForKernels = true;
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->wire->running > 0)
    reportViolation("a communicator was destroyed while its kernels ran");
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->wire->error = ncclInvalidUsage;
  comm->wire->end->abort();
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  openGroup.emplace();
  return ncclSuccess;
}

/// The one group that is allowed is a send and a receive with one peer, which connects the two.
ncclResult_t ncclGroupEnd() {
  const std::vector<GroupedCall> calls =
      std::exchange(openGroup, std::nullopt).value_or(std::vector<GroupedCall>());
  if (calls.size() != 2 || calls[0].peer != calls[1].peer || calls[0].isSend == calls[1].isSend)
    return ncclInvalidUsage;
  ncclComm &comm = *calls[0].comm;
  comm.connected.insert(calls[0].peer);
  const int first = calls[0].isSend == (comm.rank < calls[0].peer) ? 0 : 1;
  return comm.issue(calls[0].stream, {}, [=](Transport &end) {
    calls[first].kernel(end);
    calls[1 - first].kernel(end);
  });
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return comm->transfer(
      stream, bytesAt(sendbuff, count, datatype), peer, true,
      [=](Transport &end) { end.send(tensorAt(sendbuff, count, datatype), peer); });
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return comm->transfer(
      stream, bytesAt(recvbuff, count, datatype), peer, false,
      [=](Transport &end) { end.receive(tensorAt(recvbuff, count, datatype), peer); });
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  if (sendbuff != recvbuff || op != ncclSum)
    return ncclInvalidArgument;
  return comm->issue(stream, {bytesAt(recvbuff, count, datatype)},
                     [=](Transport &end) { end.allReduce(tensorAt(recvbuff, count, datatype))(); });
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  const size_t all = sendcount * comm->size;
  return comm->issue(
      stream, {bytesAt(recvbuff, all, datatype), bytesAt(sendbuff, sendcount, datatype)},
      [=](Transport &end) {
        end.allGather(tensorAt(recvbuff, all, datatype), tensorAt(sendbuff, sendcount, datatype))();
      });
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  if (op != ncclSum)
    return ncclInvalidArgument;
  const size_t all = recvcount * comm->size;
  return comm->issue(stream,
                     {bytesAt(recvbuff, recvcount, datatype), bytesAt(sendbuff, all, datatype)},
                     [=](Transport &end) {
                       end.reduceScatter(tensorAt(recvbuff, recvcount, datatype),
                                         tensorAt(sendbuff, all, datatype))();
                     });
}
// NOLINTEND(readability-identifier-naming)

CUstream_st *schedc::fake::currentStreamHandle() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed.
  return reinterpret_cast<CUstream_st *>(currentStream().id() + 1);
}

std::vector<int> schedc::fake::ncclCtaLimits() { return ctaLimits; }

void schedc::fake::breakNetwork() { newestWire->error = ncclRemoteError; }
