#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <span>
#include <utility>

#pragma GCC visibility push(default)

namespace ebb {

/// A read-only sequence as a parameter: takes a vector, a span or a braced list, and owns nothing.
template <class T>
class List : public std::span<const T> {
 public:
  using std::span<const T>::span;
  List(std::span<const T> items) : std::span<const T>(items) {}
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}

  friend bool operator==(List a, List b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }
};

/// A vector that holds its first N elements inline, so that ordinary shapes never touch the heap.
template <class T, size_t N>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): `= default` would zero the inline bytes.
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  template <std::forward_iterator It>
  SmallVector(It first, It last) {
    append(first, last);
  }
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  SmallVector(List<T> items) { append(items.begin(), items.end()); }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }
  void push_back(T value) {
    reserve(size() + 1);
    std::construct_at(data_ + size_++, std::move(value));
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  /// The range must not point into this vector.
  template <std::forward_iterator It>
  void append(It first, It last) {
    reserve(size() + static_cast<size_t>(std::distance(first, last)));
    for (; first != last; ++first, ++size_) std::construct_at(end(), *first);
  }
  void resize(size_t count, T value = T()) {
    reserve(count);
    while (size_ > count) pop_back();
    for (; size_ < count; ++size_) std::construct_at(end(), value);
  }
  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }
  T* insert(const T* position, T value) {
    const ptrdiff_t index = position - data_;
    push_back(std::move(value));
    for (T* item = end() - 1; item != data_ + index; --item) std::swap(item[-1], item[0]);
    return data_ + index;
  }
  T* erase(const T* position) {
    T* gap = data_ + (position - data_);
    std::move(gap + 1, end(), gap);
    pop_back();
    return gap;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(inline_); }

  void grow(size_t count) {
    const size_t capacity = std::max(count, 2 * static_cast<size_t>(capacity_));
    T* larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), larger);
    release();
    data_ = larger;
    capacity_ = static_cast<uint32_t>(capacity);
  }
  void release() {
    std::destroy(begin(), end());
    if (capacity_ > N) std::allocator<T>().deallocate(data_, capacity_);
  }
  void take(SmallVector& other) {
    size_ = other.size_;
    capacity_ = other.capacity_;
    if (capacity_ > N) {
      data_ = std::exchange(other.data_, other.inline_data());
      other.size_ = 0;
      other.capacity_ = N;
    } else {
      data_ = inline_data();
      for (uint32_t i = 0; i < size_; ++i) std::construct_at(data_ + i, std::move(other[i]));
      other.clear();
    }
  }

  T* data_ = inline_data();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) std::byte inline_[N * sizeof(T)];
};

/// Sizes, strides or axes.
using Ints = SmallVector<int64_t, 6>;
using IntList = List<int64_t>;

}  // namespace ebb

#pragma GCC visibility pop
