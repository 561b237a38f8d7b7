// The C and C++ peers of exact_benchmark.py. Each call times one product on the peer's own matrices.
#include <chrono>
#include <cstdlib>
#include <fflas-ffpack/fflas/fflas.h>
#include <givaro/modular-balanced.h>
#include <givaro/modular.h>
#include <m4rie/m4rie.h>

template <class Job> static double seconds(Job job) {
  auto start = std::chrono::steady_clock::now();
  job();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Field> static double fgemm(long p, size_t n) {
  Field field(p);
  if (p > Field::maxCardinality()) return 1e9;
  std::vector<typename Field::Element> a(n * n), b(n * n), c(n * n);
  for (size_t i = 0; i < n * n; i++) field.init(a[i], random() % p), field.init(b[i], random() % p);
  return seconds([&] {
    FFLAS::fgemm(field, FFLAS::FflasNoTrans, FFLAS::FflasNoTrans, n, n, n, field.one, a.data(), n,
                 b.data(), n, field.zero, c.data(), n);
  });
}

// The best of the representations that can hold p.
extern "C" double fflas_product(long p, long n) {
  using namespace Givaro;
  double best = std::min(fgemm<Modular<double>>(p, n), fgemm<ModularBalanced<double>>(p, n));
  return p < 4096 ? std::min(best, fgemm<ModularBalanced<float>>(p, n)) : best;
}

extern "C" double m4rie_product(long modulus, long n) {
  gf2e *field = gf2e_init(modulus);
  mzed_t *a = mzed_init(field, n, n), *b = mzed_init(field, n, n), *c = mzed_init(field, n, n);
  mzed_randomize(a), mzed_randomize(b);
  double taken = seconds([&] { mzed_mul(c, a, b); });
  mzed_free(a), mzed_free(b), mzed_free(c), gf2e_free(field);
  return taken;
}
