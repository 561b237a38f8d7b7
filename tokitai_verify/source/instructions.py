"""The instruction table: how each operator is spelled in C, and on which hardware.

`reference.operators` says what each one means, and `runtime.probes` tests every instruction of a
binary against that before the binary's first use. A scalar is a vector of one lane. Integers are
unsigned in C, so that they wrap.

In a spelling, `V` is the result's vector type, `M` a signed integer vector as wide as the first
operand, `U` an unsigned one, and `L` the number of lanes.
"""

from dataclasses import dataclass
from string import Template

from tokitai_verify.algebra.types import MACHINE, bits
from tokitai_verify.source.isa import Isa

_ALL, _FLOATS, _SIGNED = " ".join(MACHINE), "f32 f64", "i32 i64"


@dataclass(frozen=True)
class Row:
    op: str
    types: str
    """The types of the first operand to which it applies."""
    spelling: str
    feature: str | None = None
    vector_bytes: int | None = None


def _blend(mask: str, first: str = "a", second: str = "b") -> str:
    return f"$M m = {mask}; return ($V)((m & ($M){first}) | (~m & ($M){second}));"


def _load(part: str = "") -> str:
    return (
        "if (stride == 1 && count >= $L) return *(const ${V}_unaligned *)p;\n"
        + (f"if (stride == 1) return ($V){part};\n" if part else "")
        + "if (count >= $L) return ($V){$strided};\n"
        "$V r = {0}; for (int l = 0; l < count; l++) r[l] = p[l * stride]; return r;"
    )


def _store(part: str = "") -> str:
    return (
        "if (stride == 1 && count >= $L) *(${V}_unaligned *)p = a;\n"
        + (f"else if (stride == 1) {part};\n" if part else "")
        + "else for (int l = 0; l < $L && l < count; l++) p[l * stride] = a[l];"
    )


_BITS = "(1u << count) - 1"
_MASK = "(__m256i)(($M){$iota} < (int32_t)count)"
_WORDS, _LONGS = "f32 i32 n32", "f64 i64 n64"

TABLE = (
    Row("fma", "f32", "return _mm512_fmadd_ps(a, b, c);", "avx512f", 64),
    Row("fma", "f64", "return _mm512_fmadd_pd(a, b, c);", "avx512f", 64),
    Row("mul32", "n64", "return ($V)_mm512_mul_epu32((__m512i)a, (__m512i)b);", "avx512f", 64),
    Row("load", _WORDS, _load(f"_mm512_maskz_loadu_epi32({_BITS}, p)"), "avx512f", 64),
    Row("load", _LONGS, _load(f"_mm512_maskz_loadu_epi64({_BITS}, p)"), "avx512f", 64),
    Row(
        "store", _WORDS, _store(f"_mm512_mask_storeu_epi32(p, {_BITS}, (__m512i)a)"), "avx512f", 64
    ),
    Row(
        "store", _LONGS, _store(f"_mm512_mask_storeu_epi64(p, {_BITS}, (__m512i)a)"), "avx512f", 64
    ),
    Row("fma", "f32", "return _mm256_fmadd_ps(a, b, c);", "fma", 32),
    Row("fma", "f64", "return _mm256_fmadd_pd(a, b, c);", "fma", 32),
    Row("mul32", "n64", "return ($V)_mm256_mul_epu32((__m256i)a, (__m256i)b);", "avx2", 32),
    Row("load", _WORDS, _load(f"_mm256_maskload_epi32((const void *)p, {_MASK})"), "avx2", 32),
    Row("load", _LONGS, _load(f"_mm256_maskload_epi64((const void *)p, {_MASK})"), "avx2", 32),
    Row(
        "store",
        _WORDS,
        _store(f"_mm256_maskstore_epi32((void *)p, {_MASK}, (__m256i)a)"),
        "avx2",
        32,
    ),
    Row(
        "store",
        _LONGS,
        _store(f"_mm256_maskstore_epi64((void *)p, {_MASK}, (__m256i)a)"),
        "avx2",
        32,
    ),
    Row("load", _ALL, _load()),
    Row("store", _ALL, _store()),
    Row("splat", _ALL, "return ($V){$repeated};"),
    Row("bits", _ALL, "return ($V)($U){$repeated};"),
    Row("cast", _ALL, "return __builtin_convertvector(a, $V);"),
    Row("add", _ALL, "return a + b;"),
    Row("sub", _ALL, "return a - b;"),
    Row("mul", _ALL, "return a * b;"),
    Row("neg", _ALL, "return -a;"),
    Row("div", "n64", "return a / b;"),
    Row("mod", "n64", "return a % b;"),
    Row("mul32", "n64", "return (a & 0xffffffffu) * (b & 0xffffffffu);"),
    Row(
        "fma",
        "f32",
        "for (int l = 0; l < $L; l++) c[l] = __builtin_fmaf(a[l], b[l], c[l]); return c;",
    ),
    Row(
        "fma",
        "f64",
        "for (int l = 0; l < $L; l++) c[l] = __builtin_fma(a[l], b[l], c[l]); return c;",
    ),
    Row("fma", _SIGNED, "return a * b + c;"),
    Row("max", _FLOATS, _blend("($M)((a != a) | (a > b) | ((a == b) & (($M)b < 0)))")),
    Row("max", _SIGNED, _blend("($M)(($M)a > ($M)b)")),
    Row("above", _FLOATS, "return __builtin_convertvector(~(a <= b) & (b == b) & 1, $V);"),
    Row("above", _SIGNED, "return __builtin_convertvector((($M)a > ($M)b) & 1, $V);"),
    Row("choose", "i64", "for (int l = 0; l < $L; l++) c[l] = a[l] ? b[l] : c[l]; return c;"),
)
"""The first row that fits is used."""

_ARITY = {"cast": 1, "neg": 1, "fma": 3, "choose": 3}


def scalar(type: str) -> str:
    return {"f32": "float", "f64": "double"}.get(type, f"uint{bits(type)}_t")


@dataclass(frozen=True, order=True)
class Instruction:
    """An operator at one width, with the type of its first operand and that of its result."""

    op: str
    operand: str
    result: str
    lanes: int

    @property
    def name(self) -> str:
        source = f"{self.operand}_" if self.operand != self.result else ""
        return f"{self.op}_{source}{self.result}x{self.lanes}"

    @property
    def operands(self) -> tuple[str, ...]:
        """For an operator on vectors, their types."""
        rest = self.result if self.op == "choose" else self.operand
        return (self.operand, *[rest] * (_ARITY.get(self.op, 2) - 1))

    def row(self, isa: Isa) -> Row:
        width = self.lanes * bits(self.operand) // 8
        return next(
            row
            for row in TABLE
            if row.op == self.op
            and self.operand in row.types.split()
            and row.feature in (None, *isa.features)
            and row.vector_bytes in (None, width)
        )

    def typedefs(self) -> dict[str, str]:
        """The vector types that the definition names."""
        width, lanes = bits(self.operand), self.lanes
        elements = {type: (scalar(type), bits(type)) for type in (self.operand, self.result)}
        elements |= {f"s{width}": (f"int{width}_t", width), f"u{width}": (f"uint{width}_t", width)}
        found = {}
        for name, (element, size) in elements.items():
            head = f"typedef {element} {name}x{lanes}"
            vector = f"vector_size({lanes * size // 8})"
            found[f"{name}x{lanes}"] = f"{head} __attribute__(({vector}));"
            if name == self.result and self.op in ("load", "store"):
                loose = f"{head}_unaligned __attribute__(({vector}, aligned(1), may_alias));"
                found[f"{name}x{lanes}_unaligned"] = loose
        return found

    def definition(self, isa: Isa) -> str:
        element, width, lanes = scalar(self.operand), bits(self.operand), range(self.lanes)
        vector = f"{self.result}x{self.lanes}"
        vectors = (f"{type}x{self.lanes} {'abc'[n]}" for n, type in enumerate(self.operands))
        parameters = {
            "load": f"const {element} *p, int64_t stride, int64_t count",
            "store": f"{element} *p, int64_t stride, int64_t count, {vector} a",
            "splat": f"{element} a",
            "bits": f"uint{width}_t a",
        }.get(self.op, ", ".join(vectors))
        body = Template(self.row(isa).spelling).substitute(
            V=vector,
            M=f"s{width}x{self.lanes}",
            U=f"u{width}x{self.lanes}",
            L=self.lanes,
            iota=", ".join(map(str, lanes)),
            repeated=", ".join("a" * self.lanes),
            strided=", ".join(f"p[{lane} * stride]" for lane in lanes),
        )
        head = f"INLINE {'void' if self.op == 'store' else vector} {self.name}({parameters})"
        return "\n  ".join([f"{head} {{", *body.splitlines()]) + "\n}"
