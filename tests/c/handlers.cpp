// Foreign functions that are written against XLA's headers alone. tests/jax/test_foreign_functions.py calls them.

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Integers = ffi::Buffer<ffi::S32>;

// The sum of each row, times a factor.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    RowSums,
    [](Floats x, float factor, ffi::Result<Floats> sums) {
      if (x.dimensions().size() != 2) return ffi::Error::InvalidArgument("RowSums takes a matrix");
      for (int64_t row = 0, columns = x.dimensions()[1]; row < x.dimensions()[0]; ++row) {
        float sum = 0;
        for (int64_t column = 0; column < columns; ++column) sum += x.typed_data()[row * columns + column];
        sums->typed_data()[row] = sum * factor;
      }
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<Floats>().Attr<float>("factor").Ret<Floats>());

// Adds 1 to its result, which must be its argument.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Increment,
    [](Floats x, ffi::Result<Floats> y) {
      if (x.typed_data() != y->typed_data()) return ffi::Error::Internal("the buffers are apart");
      for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] += 1;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());

// Fails with a message that shows its attributes and the types of its arguments.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Describe,
    [](ffi::RemainingArgs arguments, bool flag, int8_t small, uint64_t large, double real, std::string_view text,
       ffi::Span<const int32_t> list, ffi::Dictionary nested, int32_t device, ffi::RemainingRets) {
      std::string all = std::to_string(flag) + " " + std::to_string(small) + " " + std::to_string(large) + " " +
                        std::to_string(real) + " " + std::string(text) + " [";
      for (int32_t item : list) all += std::to_string(item) + ",";
      all += "] " + std::to_string(*nested.get<int64_t>("z")) + " on " + std::to_string(device) + ":";
      for (size_t i = 0; i < arguments.size(); ++i) {
        all += " " + std::to_string(static_cast<int>(arguments.get<ffi::AnyBuffer>(i)->element_type()));
      }
      return ffi::Error(ffi::ErrorCode::kOutOfRange, all + ".");
    },
    ffi::Ffi::Bind()
        .RemainingArgs()
        .Attr<bool>("flag")
        .Attr<int8_t>("small")
        .Attr<uint64_t>("large")
        .Attr<double>("real")
        .Attr<std::string_view>("text")
        .Attr<ffi::Span<const int32_t>>("list")
        .Attr<ffi::Dictionary>("nested")
        .Ctx<ffi::DeviceOrdinal>()
        .RemainingRets());

extern "C" {
std::atomic<int> live_counters, preparations;
}

// The state of one call in one loaded program.
struct Counter {
  static ffi::TypeId id;
  explicit Counter(int32_t next) : next(next) { ++live_counters; }
  ~Counter() { --live_counters; }
  int32_t next;
};
ffi::TypeId Counter::id = {};

extern "C" void *counter_id() { return &Counter::id; }
extern "C" const void *counter_info() {
  static constexpr auto info = ffi::MakeTypeInfo<Counter>();
  return &info;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    MakeCounter,
    [](int32_t first) -> ffi::ErrorOr<std::unique_ptr<Counter>> {
      if (first < 0) return ffi::Unexpected(ffi::Error::InvalidArgument("a counter cannot start below 0"));
      return std::make_unique<Counter>(first);
    },
    ffi::Ffi::BindInstantiate().Attr<int32_t>("first"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    PrepareCounter,
    [] {
      ++preparations;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind<ffi::ExecutionStage::kPrepare>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Count,
    [](Counter *counter, ffi::Result<Integers> count) {
      *count->typed_data() = counter->next++;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Integers>());

// Squares each element in a task of its own, after the handler has returned. A negative one is an error.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    SquareLater,
    [](ffi::ThreadPool pool, Floats x, ffi::Result<Floats> y) {
      ffi::CountDownPromise promise(x.element_count());
      ffi::Future future(promise);
      for (size_t i = 0; i < x.element_count(); ++i) {
        pool.Schedule([promise, from = x.typed_data() + i, to = y->typed_data() + i]() mutable {
          *to = *from * *from;
          promise.CountDown(*from < 0 ? ffi::Error::InvalidArgument("an element is negative") : ffi::Error::Success());
        });
      }
      return future;
    },
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Ret<Floats>());

// Reverses a vector by way of scratch memory.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Reverse,
    [](ffi::ScratchAllocator scratch, Floats x, ffi::Result<Floats> y) {
      auto *copy = static_cast<float *>(scratch.Allocate(x.size_bytes(), 4096).value_or(nullptr));
      if (!copy || reinterpret_cast<uintptr_t>(copy) % 4096) return ffi::Error::Internal("no aligned scratch memory");
      std::memcpy(copy, x.typed_data(), x.size_bytes());
      for (size_t i = 0, n = x.element_count(); i < n; ++i) y->typed_data()[i] = copy[n - 1 - i];
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Ctx<ffi::ScratchAllocator>().Arg<Floats>().Ret<Floats>());

// Exchanges the halves of a vector on a GPU's stream, by way of scratch memory, with the driver's copy of that name.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ExchangeHalves,
    [](void *stream, ffi::ScratchAllocator scratch, std::string_view driver, std::string_view function, Floats x,
       ffi::Result<Floats> y) {
      void *library = dlopen(std::string(driver).c_str(), RTLD_NOW);
      auto copy = reinterpret_cast<int (*)(void *, void *, size_t, void *)>(dlsym(library, std::string(function).c_str()));
      size_t half = x.size_bytes() / 2;
      auto *from = static_cast<char *>(x.untyped_data());
      auto *between = static_cast<char *>(scratch.Allocate(2 * half).value_or(nullptr));
      bool failed = copy(between, from + half, half, stream) || copy(between + half, from, half, stream) ||
                    copy(y->untyped_data(), between, 2 * half, stream);
      return failed ? ffi::Error::Internal("the driver refused a copy") : ffi::Error::Success();
    },
    ffi::Ffi::Bind()
        .Ctx<ffi::PlatformStream<void *>>()
        .Ctx<ffi::ScratchAllocator>()
        .Attr<std::string_view>("driver")
        .Attr<std::string_view>("function")
        .Arg<Floats>()
        .Ret<Floats>());

// If the frame asks for a handler's version, this answers.
static bool AnswerVersion(XLA_FFI_CallFrame *frame, int major, int minor) {
  if (!frame->extension_start) return false;
  auto &version = reinterpret_cast<XLA_FFI_Metadata_Extension *>(frame->extension_start)->metadata->api_version;
  version.major_version = major;
  version.minor_version = minor;
  return true;
}

// Calls a function by its position in the table, since the installed header may be too old to name it.
static XLA_FFI_Error *CallByPosition(const XLA_FFI_Api *api, int position, void *arguments) {
  return reinterpret_cast<XLA_FFI_Error *(*const *)(void *)>(&api->XLA_FFI_Error_Create)[position](arguments);
}

extern "C" XLA_FFI_Error *OfTheNextMajorVersion(XLA_FFI_CallFrame *frame) {
  AnswerVersion(frame, 1, 0);
  return nullptr;
}

// Does nothing with one argument. With more, it calls a function that no table has yet.
extern "C" XLA_FFI_Error *OfALaterMinorVersion(XLA_FFI_CallFrame *frame) {
  if (AnswerVersion(frame, 0, 1000) || frame->args.size == 1) return nullptr;
  return CallByPosition(frame->api, 50, nullptr);
}

// Gives its replica, its partition and the counts of both, which version 0.6 added.
extern "C" XLA_FFI_Error *Position(XLA_FFI_CallFrame *frame) {
  if (AnswerVersion(frame, 0, 6)) return nullptr;
  struct {
    size_t struct_size;
    void *extension_start, *ctx;
    int32_t answers[4];
  } arguments{sizeof(arguments), nullptr, frame->ctx, {}};
  XLA_FFI_Error *error = CallByPosition(frame->api, 20, &arguments);
  std::memcpy(static_cast<XLA_FFI_Buffer *>(frame->rets.rets[0])->data, arguments.answers, sizeof(arguments.answers));
  return error;
}
