#include "planner/models/Scope.h"

#include "planner/models/Formula.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {

using llvm::StringRef;

Scope Scope::within(const Value &section) const {
  Scope inner(keys, defaults);
  inner.defined = defined;
  inner.sections = sections;
  inner.sections.push_back(section);
  return inner;
}

Scope &Scope::define(StringRef name, const Value &value) {
  defined.insert_or_assign(name, value);
  workedOut.clear();
  return *this;
}

Value Scope::evaluate(const Value &entry) {
  if (!entry.json().getAsString())
    return entry;
  return planner::evaluate(parseFormula(entry), entry,
                           [&](StringRef name) { return (*this)[name]; });
}

Value Scope::operator[](StringRef name) {
  if (const auto found = defined.find(name); found != defined.end())
    return found->second;
  for (const Value &section : llvm::reverse(sections))
    if (section.has(name))
      return workOut(name, section[name]);
  return keys.has(name) ? keys[name] : keys[name].defaultingTo(workOut(name, defaults[name]));
}

Value Scope::workOut(StringRef name, const Value &entry) {
  if (const auto found = workedOut.find(name); found != workedOut.end())
    return found->second;
  constexpr size_t mostDepth = 16;
  if (llvm::is_contained(underWay, name))
    abandon(entry.complaint("depends on itself"));
  if (underWay.size() == mostDepth)
    abandon(entry.complaint(text("ends a chain of more than {0} names", mostDepth), Code::Limit));
  underWay.push_back(name);
  Value value = evaluate(entry);
  underWay.pop_back();
  workedOut.try_emplace(name, value);
  return value;
}

} // namespace schedc::planner
