#include "pytorch/loan.h"

#include <c10/util/ScopeExit.h>

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "pytorch/block.h"
#include "pytorch/interpreter.h"

namespace spillway::pytorch {
namespace {

struct Ledger {
  struct Account {
    int loans = 0;
    int borrowers = 0;
  };

  static Ledger& Get() {
    static auto* const ledger = new Ledger();
    return *ledger;
  }

  bool Lends(const c10::StorageImpl& storage) const {
    const auto account = accounts.find(&storage);
    return account != accounts.end() && account->second.loans > 0;
  }

  std::mutex mutex;
  std::condition_variable returned;
  std::unordered_map<const c10::StorageImpl*, Account> accounts;
};

thread_local bool inside_borrowed_call = false;

}  // namespace

Loan::Borrower::Borrower() : was_borrowing_(std::exchange(inside_borrowed_call, true)) {}

Loan::Borrower::~Borrower() { inside_borrowed_call = was_borrowing_; }

bool Loan::borrowing() { return inside_borrowed_call; }

void Loan::AfterFork() { std::construct_at(&Ledger::Get()); }

bool Loan::IsLent(const c10::StorageImpl& storage) {
  const std::lock_guard lock(Ledger::Get().mutex);
  return Ledger::Get().Lends(storage);
}

bool Loan::RunIfLent(const Call& call) {
  c10::SmallVector<const c10::StorageImpl*, 6> managed;
  call.ForEachStorage([&](const c10::StorageImpl& storage, uint8_t /*role*/) {
    if (Block::MayHaveOne(storage)) managed.push_back(&storage);
  });
  if (managed.empty()) return false;
  Ledger& ledger = Ledger::Get();
  {
    const std::lock_guard lock(ledger.mutex);
    for (const c10::StorageImpl* const storage : managed) {
      if (!ledger.Lends(*storage)) return false;
    }
    for (const c10::StorageImpl* const storage : managed) ++ledger.accounts[storage].borrowers;
  }
  const Borrower borrower;
  const auto give_back = c10::make_scope_exit([&] {
    const std::lock_guard lock(ledger.mutex);
    for (const c10::StorageImpl* const storage : managed) --ledger.accounts[storage].borrowers;
    ledger.returned.notify_all();
  });
  call.Run();
  return true;
}

Loan::Loan(const OperandList& lent) : lent_(lent) {
  if (lent_.empty()) return;
  Ledger& ledger = Ledger::Get();
  const std::lock_guard lock(ledger.mutex);
  for (const Operand& operand : lent_) ++ledger.accounts[operand.storage.get()].loans;
}

Loan::~Loan() {
  if (lent_.empty()) return;
  Ledger& ledger = Ledger::Get();
  const WithoutGil waiting;
  std::unique_lock lock(ledger.mutex);
  for (const Operand& operand : lent_) {
    Ledger::Account& account = ledger.accounts[operand.storage.get()];
    if (--account.loans > 0) continue;
    ledger.returned.wait(lock, [&] { return account.borrowers <= 0; });
    ledger.accounts.erase(operand.storage.get());
  }
}

}  // namespace spillway::pytorch
