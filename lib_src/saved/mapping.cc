#include "saved/mapping.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <future>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

namespace sx {
namespace {

// A smaller file is not worth a descriptor, nor a place on a disk.
constexpr size_t kLargeFile = 1 << 20;
// Only the watcher is sent it, and it does no harm to a process that gets it by mistake.
constexpr int kLeaseSignal = SIGURG;

struct Leases {
  std::mutex mutex;
  std::set<Mapping*> held;
  int watcher = 0;  // its thread's id
};

Leases& leases() {
  static Leases* const kLeases = new Leases;  // the watcher outlives static objects
  return *kLeases;
}

struct Descriptor {
  int number;

  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(Descriptor&& other) : number(std::exchange(other.number, -1)) {}
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

// Without O_NONBLOCK, a pipe that has no writer would never open.
Descriptor open_file(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.number < 0) fail("cannot read ", path, ": ", std::strerror(errno));
  return file;
}

size_t size_of_file(int descriptor, const std::string& path, i64 most_bytes) {
  struct stat status;
  require(fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode), path, " is not a file");
  require(status.st_size <= most_bytes, path, " has ", status.st_size, " bytes, and the limit is ",
          most_bytes >> 20, " MiB");
  return status.st_size;
}

// Calls `step` with the bytes done so far, until there are `size` or it makes no progress.
template <class Step>
bool transfer(size_t size, const Step& step) {
  for (size_t done = 0; done < size;) {
    const ssize_t more = step(done);
    if (more == 0 || (more < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(more, 0);
  }
  return true;
}

// A file without a name: on disk if there is room, else in memory.
template <class Write>
Descriptor private_copy(size_t size, const Write& write) {
  const char* const folder = std::getenv("TMPDIR");
  for (const bool on_disk : {size >= kLargeFile, false}) {
    Descriptor copy(on_disk
                        ? open(folder ? folder : "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                        : memfd_create("subgraph_ext", MFD_CLOEXEC));
    if (copy.number >= 0 && transfer(size, [&](size_t done) { return write(copy.number, done); }))
      return copy;
  }
  fail("cannot copy ", size, " bytes of weights: the file shrank, or there is no room");
}

Descriptor private_copy_of(int source, size_t size) {
  return private_copy(size, [&](int copy, size_t done) {
    off_t from = done;
    return sendfile(copy, source, &from, size - done);
  });
}

}  // namespace

Mapping::Mapping(const std::string& path, i64 most_bytes,
                 const std::function<void(std::string_view)>& check)
    : path_(path) {
  Descriptor file = open_file(path);
  const size_t first_size = size_of_file(file.number, path, most_bytes);
  char start[64];
  check({start,
         static_cast<size_t>(std::max<ssize_t>(pread(file.number, start, sizeof start, 0), 0))});
  const std::lock_guard<std::mutex> lock(leases().mutex);
  const bool is_leased = first_size >= kLargeFile && lease(file.number);
  size_ = size_of_file(file.number, path, most_bytes);  // only now can it change no more
  has_holes_ = size_ > 0 && static_cast<size_t>(lseek(file.number, 0, SEEK_HOLE)) < size_;
  if (!is_leased) {
    map(private_copy_of(file.number, size_).number);
    return;
  }
  map(file.number);
  leases().held.insert(this);
  leased_ = std::exchange(file.number, -1);
}

Mapping::Mapping(std::string_view bytes) : size_(bytes.size()) {
  const auto write_rest = [&](int copy, size_t done) {
    return write(copy, bytes.data() + done, size_ - done);
  };
  map(private_copy(size_, write_rest).number);
}

Mapping::~Mapping() {
  const std::lock_guard<std::mutex> lock(leases().mutex);
  if (leases().held.erase(this)) close(leased_);
  if (data_) munmap(data_, size_);
}

// A second mapping takes the place of the first in one step, so other threads may go on reading.
void Mapping::map(int descriptor) {
  if (size_ == 0) return;
  void* const address =
      mmap(data_, size_, PROT_READ, MAP_SHARED | (data_ ? MAP_FIXED : 0), descriptor, 0);
  if (address == MAP_FAILED)
    fail("cannot map ", size_, " bytes of weights: ", std::strerror(errno));
  if (!data_) data_ = static_cast<char*>(address);
}

void Mapping::evict() const {
  if (data_) madvise(data_, size_, MADV_DONTNEED);
}

void Mapping::require_intact() const {
  require(
      intact_, path_,
      " was opened for writing, and its weights could not be copied in time; load the model again");
}

bool Mapping::lease(int descriptor) {
  const f_owner_ex owner{F_OWNER_TID, watcher()};
  return fcntl(descriptor, F_SETOWN_EX, &owner) == 0 &&
         fcntl(descriptor, F_SETSIG, kLeaseSignal) == 0 &&
         fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0;
}

void Mapping::end_lease() {
  try {
    map(private_copy_of(leased_, size_).number);
  } catch (const std::exception&) {
    intact_ = false;
  }
  // The lease is gone already if the process was stopped for so long that the writer went ahead.
  if (fcntl(leased_, F_SETLEASE, F_UNLCK) != 0) intact_ = false;
  close(leased_);
  leases().held.erase(this);
}

int Mapping::watcher() {
  if (leases().watcher) return leases().watcher;
  std::promise<int> started;
  std::future<int> id = started.get_future();
  std::thread([started = std::move(started)]() mutable {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    started.set_value(static_cast<int>(syscall(SYS_gettid)));
    sigemptyset(&signals);
    sigaddset(&signals, kLeaseSignal);
    for (;;) {
      sigwaitinfo(&signals, nullptr);
      const std::lock_guard<std::mutex> lock(leases().mutex);
      for (auto at = leases().held.begin(); at != leases().held.end();) {
        Mapping& mapping = **at++;
        if (fcntl(mapping.leased_, F_GETLEASE) != F_RDLCK) mapping.end_lease();
      }
    }
  }).detach();
  return leases().watcher = id.get();
}

void Mapping::before_fork() {
  leases().mutex.lock();
  while (!leases().held.empty()) (*leases().held.begin())->end_lease();
}

void Mapping::after_fork(bool in_child) {
  if (in_child) leases().watcher = 0;
  leases().mutex.unlock();
}

std::string read_file(const std::string& path, i64 most_bytes) {
  const Descriptor file = open_file(path);
  std::string content(size_of_file(file.number, path, most_bytes), '\0');
  const auto read_rest = [&](size_t done) {
    return read(file.number, content.data() + done, content.size() - done);
  };
  require(transfer(content.size(), read_rest), "cannot read all of ", path);
  return content;
}

}  // namespace sx
