// How the layers' kernels reach memory.
#pragma once
#include "numbers.cuh"

using Index = long long;

// Two numbers that travel together: in single precision, in one access.
struct alignas(16) Pair {
  Complex a, b;
};

extern __shared__ Pair exchange[];

#ifdef __CUDA_ARCH__

// Makes the compiler keep an address. Otherwise it works all of it out again for each conditional access.
template <class T> INLINE T* held(T* address) {
  asm("" : "+l"(address));
  return address;
}

// Into the L2 cache. Kernels with few warps use it to keep the memory busy while they compute.
INLINE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

INLINE unsigned in_shared(const void* address) { return __cvta_generic_to_shared(address); }

#else  // what they mean

template <class T> T* held(T* address) { return address; }
void prefetch(const void*) {}

#endif

#if __CUDA_ARCH__ >= 800

// 16 bytes to shared memory, past the registers. If they are not `wanted`, zeros are written and nothing is read.
INLINE void start_copy(void* target, const void* source, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(in_shared(target)), "l"(source), "r"(wanted ? 16 : 0) : "memory");
}

// A thread ends a group of its copies, and waits for all groups but the LAST few.
INLINE void end_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int LAST = 0> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(LAST) : "memory"); }

#else

INLINE void start_copy(void* target, const void* source, bool wanted = true) {
  *static_cast<float4*>(target) = wanted ? *static_cast<const float4*>(source) : float4{};
}
INLINE void end_copies() {}
template <int LAST = 0> INLINE void await_copies() {}

#endif

// Runs of BYTES to shared memory: `open` once, then in turns `add` some, `end`, and `await` them.
// All threads of a block make each call, and a barrier must follow `open` and `await`.
#if __CUDA_ARCH__ >= 900

// Hopper's copy engine does it alone, and counts the bytes in `signal`.
template <int BYTES> struct Delivery {
  static constexpr unsigned SENDER = THREADS - 1;  // the last warp has the least to do
  Pair* signal;
  unsigned phase = 0;

  INLINE void open() const {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;"
                   ::"r"(in_shared(signal)) : "memory");
  }
  INLINE void add(void* target, const void* source) const {
    if (threadIdx.x == SENDER)
      asm volatile("mbarrier.expect_tx.relaxed.cta.shared.b64 [%3], %2;"
                   "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                   ::"r"(in_shared(target)), "l"(source), "n"(BYTES), "r"(in_shared(signal)) : "memory");
  }
  INLINE void end() const {
    if (threadIdx.x == SENDER) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(in_shared(signal)) : "memory");
  }
  INLINE void await() {
    for (unsigned done = 0; !done;)
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(done) : "r"(in_shared(signal)), "r"(phase) : "memory");
    phase ^= 1;
  }
};

#else

template <int BYTES> struct Delivery {
  Pair* signal;

  INLINE void open() const {}
  INLINE void add(void* target, const void* source) const {
    EACH(i, (BYTES / 16 + THREADS - 1) / THREADS) {
      unsigned at = 16 * (threadIdx.x + i * THREADS);
      if (16 * (i + 1) * THREADS <= BYTES || at < BYTES)
        start_copy(static_cast<char*>(target) + at, static_cast<const char*>(source) + at);
    }
  }
  INLINE void end() const { end_copies(); }
  INLINE void await() { await_copies(); }
};

#endif
