#include "language/training/recomputation.h"

#include <numeric>
#include <unordered_map>

#include "core/sizes/symbolic.h"
#include "cpu/adapters/lowering.h"
#include "cpu/adapters/packed_attention.h"
#include "ops/normalization/normalization.h"
#include "ops/products/attention.h"

namespace ebb::language {
namespace {

/// Its elements for each token, or 0 if its size does not depend on the tokens.
int64_t width_of(const Tensor& x) {
  int64_t width = x.shape().is_static() ? 0 : 1;
  for (const Dim& size : x.shape()) width *= size.is_static() ? size.value() : 1;
  return width;
}

/// Attention that is written out in operators is known by its softmax.
bool attends(const Node& node) {
  return node.is(kPackedAttention) || node.is(kAttention) || node.is(kSoftmax);
}

}  // namespace

Recomputation::Recomputation(const Graph& graph) {
  std::unordered_map<const Node*, size_t> index_of;
  for (const auto& node : graph.nodes) {
    if (node->constant) continue;
    Entry entry{node.get()};
    for (const Tensor& x : node->inputs) {
      if (const auto found = index_of.find(producer(x)); found != index_of.end())
        entry.sources.push_back(found->second);
    }
    index_of[node.get()] = entries_.size();
    entries_.push_back(std::move(entry));
  }
  entries_[index_of.at(producer(graph.outputs[0].second))].is_forward = true;
  for (size_t i = entries_.size(); i-- > 0;) {
    if (!entries_[i].is_forward) continue;
    for (const size_t source : entries_[i].sources) {
      entries_[source].is_forward = true;
      entries_[source].last_forward_reader = std::max(entries_[source].last_forward_reader, i);
    }
  }
  find_layers();
}

// A layer ends where the least data passes, on the way from one attention to the next.
void Recomputation::find_layers() {
  std::vector<int64_t> passing(entries_.size() + 1);  // Just before each entry.
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].last_forward_reader == 0) continue;
    for (const Tensor& x : entries_[i].node->outputs) {
      passing[i + 1] += width_of(x);
      passing[entries_[i].last_forward_reader + 1] -= width_of(x);
    }
  }
  std::partial_sum(passing.begin(), passing.end(), passing.begin());
  size_t narrowest = 0;  // Since the last attention, if there was one.
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (narrowest > 0 && passing[i] <= passing[narrowest]) narrowest = i;
    if (!entries_[i].is_forward || !attends(*entries_[i].node)) continue;
    if (narrowest > 0) layer_ends_.push_back(narrowest);
    narrowest = i + 1;
  }
}

bool Recomputation::is_dropped(size_t entry, int64_t level) const {
  const auto end = std::ranges::upper_bound(layer_ends_, entry);
  if (end == layer_ends_.end() || entries_[entry].last_forward_reader >= *end) return false;
  const int64_t layer = end - layer_ends_.begin();
  return level > layer + (is_costly(*entries_[entry].node) ? std::ssize(layer_ends_) : 0);
}

std::vector<const Node*> Recomputation::order(int64_t level) const {
  const size_t first_reader = layer_ends_.empty() ? 0 : layer_ends_.back();
  std::vector<const Node*> nodes;
  std::vector<bool> is_repeated(entries_.size());
  for (size_t i = 0; i < entries_.size(); ++i) {
    std::vector<size_t> due{i};
    for (size_t next = 0; i >= first_reader && next < due.size(); ++next) {
      for (const size_t source : entries_[due[next]].sources) {
        if (is_repeated[source] || !is_dropped(source, level)) continue;
        is_repeated[source] = true;
        due.push_back(source);
      }
    }
    std::ranges::sort(due);
    for (const size_t entry : due) nodes.push_back(entries_[entry].node);
  }
  return nodes;
}

std::vector<const Node*> Recomputation::forward() const {
  std::vector<const Node*> nodes;
  for (const Entry& entry : entries_) {
    if (entry.is_forward) nodes.push_back(entry.node);
  }
  return nodes;
}

}  // namespace ebb::language
