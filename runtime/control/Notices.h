// Plain numbers as messages for a Mailbox. All ranks share one byte order, as their tensors must.
#pragma once

#include <string>
#include <vector>

namespace schedc {

template <typename T> std::string noticeOf(const std::vector<T> &values) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T)};
}

template <typename T> std::vector<T> valuesIn(const std::string &notice) {
  std::vector<T> values(notice.size() / sizeof(T));
  notice.copy(reinterpret_cast<char *>(values.data()), values.size() * sizeof(T));
  return values;
}

} // namespace schedc
