// Works on MXNet's arrays through its C interface, where Python would spend microseconds on each.
// subgraph_ext/host/bridge.py mirrors this.
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>

#include "abi/gate.h"
#include "onednn/host_openmp.h"
#include "platform/resources.h"
#include "platform/threads.h"
#include "runtime/region.h"

namespace sx {
namespace {

using Handle = void*;

// Each returns 0 on success.
struct HostCalls {
  int (*shape)(Handle, int* rank, const i64** sizes);
  int (*dtype)(Handle, int* code);
  int (*storage)(Handle, int* code);
  int (*device)(Handle, int* kind, int* id);
  int (*data)(Handle, void** address);  // in plain layout
  int (*wait_to_read)(Handle);
  int (*create)(const i64* sizes, int rank, int kind, int id, int delays, int dtype, Handle* made);
  int (*free)(Handle);
  int (*push)(void (*function)(void*, void*), void* argument, void* deleter, const void* device,
              Handle* reads, int read_count, Handle* writes, int write_count, const int* property,
              int priority, const char* name);
  int (*is_recording)(bool* answer);
} host;

constexpr int kCpu = 1, kGpu = 2, kDevice[] = {kCpu, 0};
constexpr int kInCallingThread = 4;  // an operation with this property runs at once, if it can

// Whether no write to these arrays is pending, and none has failed.
bool are_ready(const Handle* arrays, int count) {
  static thread_local bool has_run;
  has_run = false;
  const auto note = [](void*, void*) { has_run = true; };
  host.push(note, nullptr, nullptr, kDevice, const_cast<Handle*>(arrays), count, nullptr, 0,
            &kInCallingThread, 0, "subgraph_ext");
  return has_run;
}

// Waits for the array's readers and writers, and raises its version. MXNet's own call for this
// always goes through a worker thread.
int claim(Handle array) {
  const auto nothing = [](void*, void*) {};
  return host.push(nothing, nullptr, nullptr, kDevice, nullptr, 0, &array, 1, &kInCallingThread, 0,
                   "subgraph_ext") ||
         host.wait_to_read(array);
}

// No call of MXNet's tells an array's version. An array begins with a pointer to its memory's
// owner, which points to a variable of the engine's, and that has the version after its vtable.
size_t* const* owner_of(Handle array) { return *static_cast<size_t* const* const*>(array); }

// Which word of the owner that is depends on how MXNet was built, so a scratch array shows it.
int find_variable() {
  constexpr int kMostWords = 32, kWrites = 3;
  constexpr i64 kOne = 1;
  int ends[2], found = -1;
  Handle array = nullptr;
  if (pipe2(ends, O_CLOEXEC) != 0) return found;
  // Through the kernel, which refuses a bad address.
  const auto peek = [&](const void* address) {
    size_t word = 0;
    return write(ends[1], address, 8) == 8 && read(ends[0], &word, 8) == 8 ? word : 0;
  };
  const auto counter = [&](int word) {
    return peek(reinterpret_cast<const void*>(peek(owner_of(array) + word) + 8));
  };
  if (host.create(&kOne, 1, kCpu, 0, 0, kFloat32, &array) == 0) {
    std::vector<int> candidates;
    for (int word = 0; word < kMostWords; ++word) candidates.push_back(word);
    for (size_t writes = 1; writes <= kWrites; ++writes) {
      claim(array);
      const auto is_other = [&](int word) { return counter(word) != writes; };
      candidates.erase(std::remove_if(candidates.begin(), candidates.end(), is_other),
                       candidates.end());
    }
    if (!candidates.empty()) found = candidates[0];
    host.free(array);
  }
  close(ends[0]);
  close(ends[1]);
  return found;
}

// Of an array that has no pending write. 0 is never trusted.
size_t version_of(Handle array) {
  static std::atomic<int> word{-1}, tries{0};
  if (word < 0 && tries++ < 8) word = find_variable();
  return word < 0 ? 0 : owner_of(array)[word][1];
}

enum Outcome { kDeclined, kDone, kHostFailed, kFailed };

// Whether a region's threads leave no CPU on which Python could go on meanwhile.
bool is_crowded() {
  static const cpu_set_t kCpus = process_cpus();
  return default_threads() >= CPU_COUNT(&kCpus);
}

// Beyond this, the engine's overhead is small, and MXNet's threads can help while Python goes on.
double longest_in_calling_thread(int arrays) {
  return (is_crowded() ? 2e-3 : 400e-6) + 20e-6 * arrays;
}

// Nor does a program gain from the engine if it does next to nothing but call one region.
bool is_tight_loop(const Region& region) {
  using Clock = std::chrono::steady_clock;
  constexpr int kPausesThatAreAHabit = 2, kCallsBeforeRetry = 200;
  static thread_local struct {
    const Region* region;
    Clock::time_point called;
    bool is_tight;
    int pauses, calls_before_retry;
  } last;
  const Clock::time_point now = Clock::now();
  if (last.region != &region) last = {&region, {}, false, 0, 0};
  const double run = region.last_seconds();
  const double idle = std::chrono::duration<double>(now - last.called).count() - run;
  last.called = now;
  if (last.is_tight) {
    last.pauses = idle < 300e-6 + 0.05 * run ? 0 : last.pauses + 1;
    last.is_tight = last.pauses < kPausesThatAreAHabit;
    last.calls_before_retry = kCallsBeforeRetry;
  } else if (last.calls_before_retry > 0) {
    --last.calls_before_retry;
  } else {
    // Worth a try, though the run may only have hidden the program's own work.
    last.is_tight = idle < 1e-3 + 0.05 * run;
    last.pauses = 0;
  }
  return last.is_tight;
}

// An array that is ready to be read. `sizes` keeps its shape.
Outcome describe(Handle handle, Array& array, Dims& sizes) {
  int storage = 0, kind = 0, id = 0;
  if (host.wait_to_read(handle) || host.storage(handle, &storage) ||
      host.device(handle, &kind, &id))
    return kHostFailed;
  if (storage != 0 || kind == kGpu) return kDeclined;
  if (host.data(handle, &array.data) || host.dtype(handle, &array.dtype) ||
      host.shape(handle, &array.rank, &array.shape))
    return kHostFailed;
  if (array.rank < 0 || !array.data) return kDeclined;
  sizes.assign(array.shape, array.shape + array.rank);
  array.shape = sizes.data();
  array.version = version_of(handle);
  return kDone;
}

}  // namespace

SX_EXPORT void sx_host_connect(const HostCalls* calls) { host = *calls; }

// "device id dtype storage rank size size;" for each array.
SX_EXPORT const char* sx_host_signature(const Handle* arrays, int count) {
  thread_local std::string result;
  result.clear();
  for (int index = 0; index < count; ++index) {
    int kind = 0, id = 0, rank = -1, dtype = -1, storage = -1;
    const i64* sizes = nullptr;
    host.device(arrays[index], &kind, &id);
    host.dtype(arrays[index], &dtype);
    host.storage(arrays[index], &storage);
    host.shape(arrays[index], &rank, &sizes);
    for (int code : {kind, id, dtype, storage, rank}) result.append(std::to_string(code)) += ' ';
    for (int axis = 0; axis < rank; ++axis) result.append(std::to_string(sizes[axis])) += ' ';
    result += ';';
  }
  return result.c_str();
}

SX_EXPORT int sx_host_is_crowded() { return is_crowded(); }

// These two return MXNet's status.
SX_EXPORT int sx_host_claim(const Handle* arrays, int count) {
  return std::any_of(arrays, arrays + count, claim);
}

SX_EXPORT int sx_host_versions(const Handle* arrays, int count, size_t* versions) {
  for (int index = 0; index < count; ++index) {
    if (host.wait_to_read(arrays[index])) return 1;
    versions[index] = version_of(arrays[index]);
  }
  return 0;
}

// Runs a region in this thread, where handing it to MXNet's engine would take longer.
// `ranks` has a digit for each output. An output that is null, or does not fit, becomes a new
// array.
SX_EXPORT int sx_host_run(const char* binding, const Handle* handles, int count, const char* ranks,
                          Handle* results) {
  const std::shared_ptr<Region> region = Binding::region(binding);
  bool is_recording = false;
  host.is_recording(&is_recording);
  // The thread that forked would compute alone, and round otherwise than MXNet's threads.
  if (!region ||
      (region->last_seconds() > longest_in_calling_thread(count) && !is_tight_loop(*region)) ||
      is_recording || (is_forking_thread() && region->plan().threads == 0 && default_threads() > 1))
    return kDeclined;

  // Waiting would stall a program that is ahead of the engine. An executor's outputs, though, would
  // need a copy there.
  if (!results[0] && !are_ready(handles, count)) return kDeclined;

  const size_t output_count = std::string_view(ranks).size();
  std::vector<Array> inputs(count), outputs(output_count);
  std::vector<Dims> sizes(count + output_count);
  for (int index = 0; index < count; ++index) {
    if (const Outcome outcome = describe(handles[index], inputs[index], sizes[index]);
        outcome != kDone)
      return outcome;
  }
  for (size_t index = 0; index < output_count; ++index) {
    if (results[index] && (claim(results[index]) ||
                           describe(results[index], outputs[index], sizes[count + index]) != kDone))
      return kDeclined;
  }

  std::vector<Handle> made;
  const auto provide = [&](const Program& program) {
    require(program.output_dims.size() == output_count, "the plan has other outputs than its node");
    int kind = kCpu, id = 0;
    host.device(handles[0], &kind, &id);
    for (size_t index = 0; index < output_count; ++index) {
      Dims dims = program.output_dims[index];
      if (elements(dims) == 1) dims.assign(ranks[index] - '0', 1);
      Array& output = outputs[index];
      Dims& kept = sizes[count + index];
      if (results[index] && output.dtype == program.output_dtypes[index] && kept == dims) continue;
      kept = dims;
      output = {nullptr, kept.data(), static_cast<int>(kept.size()), program.output_dtypes[index],
                0};
      require(!host.create(output.shape, output.rank, kind, id, 0, output.dtype, &results[index]),
              "MXNet cannot make an output of shape ", dims);
      made.push_back(results[index]);
      host.data(results[index], &output.data);
    }
    return Arrays{outputs.data(), outputs.size()};
  };
  if (answer([&] { region->run({inputs.data(), inputs.size()}, provide, false); })) {
    if (is_crowded()) note_call_beside_openmp(region->last_seconds());
    return kDone;
  }
  for (Handle each : made) host.free(each);
  return kFailed;
}

}  // namespace sx
