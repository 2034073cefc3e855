// Lets other threads use open storages without the op lock. A collective or a custom op may hand
// its operands to threads of its own, and wait for those while it has the lock.

#ifndef SPILLWAY_PYTORCH_LOAN_H_
#define SPILLWAY_PYTORCH_LOAN_H_

#include <c10/core/StorageImpl.h>

#include "pytorch/call.h"
#include "pytorch/operand_list.h"

namespace spillway::pytorch {

class Loan {
 public:
  // While it lasts, this thread's ops go straight to their kernels. They use only what is lent.
  class Borrower {
   public:
    Borrower();
    Borrower(const Borrower&) = delete;
    Borrower& operator=(const Borrower&) = delete;
    ~Borrower();

   private:
    const bool was_borrowing_;
  };

  // Runs the call, and returns true, if all its managed operands are lent.
  static bool RunIfLent(const Call& call);
  static bool IsLent(const c10::StorageImpl& storage);
  // Whether this thread is inside such a call.
  static bool borrowing();
  static void AfterFork();

  // They stay open, and the list unchanged, until the loan has ended.
  [[gnu::noinline]] explicit Loan(const OperandList& lent);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  // Waits for the calls that are running on loans.
  [[gnu::noinline]] ~Loan();

 private:
  const OperandList& lent_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_LOAN_H_
