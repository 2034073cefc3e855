// A call that stays in the form in which C++ made it. Boxing one allocates, and takes the GIL to
// count a further owner of each tensor that only Python has.

#ifndef SPILLWAY_PYTORCH_TYPED_CALL_H_
#define SPILLWAY_PYTORCH_TYPED_CALL_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>

#include <array>
#include <cstddef>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "pytorch/call.h"
#include "pytorch/internals.h"

namespace spillway::pytorch {

// The arguments are tensors and numbers, and the caller keeps them alive. A result that is a
// reference is the first of them.
template <typename Result, typename... Arguments>
class TypedCall final : public Call {
 public:
  using Handle = c10::TypedOperatorHandle<Result(Arguments...)>;

  TypedCall(const Operator& op, const Handle& handle, c10::DispatchKeySet keys,
            Arguments... arguments)
      : Call(op, {keys}), handle_(handle), typed_(arguments...), values_{ValueOf(arguments)...} {
    NoteArguments(values_.all);
  }

  [[gnu::hot]] void Run() const override {
    const auto run = [this](Arguments... arguments) -> Result {
      return handle_.redispatch(route().keys & Route::kBelow, arguments...);
    };
    if constexpr (std::is_reference_v<Result>) {
      std::apply(run, typed_);
      NoteResults(std::span(values_.all).first(1));
    } else {
      result_ = std::apply(run, typed_);
      NoteResults({&result_, 1});
    }
  }

  void SetResults(std::span<const c10::IValue> values) const override {
    result_ = values.empty() ? c10::IValue() : values.front();
    NoteResults({&result_, values.size()});
  }

  Result TakeResult() {
    if constexpr (std::is_reference_v<Result>) {
      return std::get<0>(typed_);
    } else {
      return std::move(result_).template to<Result>();
    }
  }

 private:
  // Its tensors are borrowed.
  struct Values {
    ~Values() {
      size_t position = 0;
      (GiveBack<std::decay_t<Arguments>>(all[position++]), ...);
    }

    std::array<c10::IValue, sizeof...(Arguments)> all;
  };

  template <typename Argument>
  static c10::IValue ValueOf(const Argument& argument) {
    if constexpr (std::is_same_v<Argument, at::Tensor>) {
      return Borrow(argument);
    } else {
      return argument;
    }
  }
  template <typename Argument>
  static void GiveBack(c10::IValue& value) {
    if constexpr (std::is_same_v<Argument, at::Tensor>) EndBorrowing(value);
  }

  const Handle& handle_;
  const std::tuple<Arguments...> typed_;
  Values values_;
  mutable c10::IValue result_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_TYPED_CALL_H_
