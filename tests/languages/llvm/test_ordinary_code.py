"""Everyday C and C++ is accused of nothing, and what its runs cannot show is said."""

import subprocess

import pytest
from programs import need_program

import qdlab
from qdlab.checks.verdict import judge_texts
from qdlab.options import Options


def emitted(source, *flags):
    language = "c++" if "std::" in source else "c"
    command = [need_program("clang-22"), "-x", language, "-O2", "-Xclang", "-disable-llvm-passes", *flags]
    done = subprocess.run([*command, "-S", "-emit-llvm", "-o-", "-"], input=source, text=True, capture_output=True)
    assert not done.returncode, done.stderr
    return done.stdout


def with_fault(source, right, wrong):
    assert right in source
    return judge_texts("llvm", [("parse", emitted(source)), ("pass", emitted(source.replace(right, wrong)))], Options())


SOUND = {
    "a callback": "int apply(int (*f)(int), int x) { return f(x) ^ 1; }",
    "a hook": "extern void (*hook)(int); void tell(int x) { if (hook) hook(x); }",
    "an unused extern": "extern int loud; static int on; int f(int x) { return on && loud ? 0 : x ^ 1; }",
    "padding": "struct P { char c; int i; }; struct P f(int x) { struct P p; p.c = 1; p.i = x; return p; }",
    "a pair": "#include <utility>\nstd::pair<int, bool> f(int x) { return {x, x > 0}; }",
    "bit-fields": "struct B { unsigned a : 3, b : 5; }; int f(int x) { struct B s; s.a = x; return s.a; }",
    "a table of strings": 'const char *f(int k) { switch (k & 3) { case 0: return "no"; case 1: return "yes"; '
    'case 2: return "maybe"; } return "?"; }',
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_code_agrees(name):
    trace = qdlab.explore(emitted(SOUND[name]), passes="default<O2>", strict=True)
    assert trace.verdict == "agrees", trace.message


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [("a callback", "f(x)", "f(x ^ 2)"), ("a table of strings", '"yes"', '"yep"')],
)
def test_a_fault_in_it_is_found(name, right, wrong):
    assert with_fault(SOUND[name], right, wrong).verdict == "miscompiled"


def test_a_fault_beside_padding_is_not_called_right():
    assert "`pass` changes the results" in with_fault(SOUND["padding"], "p.c = 1", "p.c = 2").message


def test_fortified_calls_do_what_the_plain_ones_do():
    source = """
        #include <stdio.h>
        #include <string.h>
        int main(int n, char **v) {
            char a[8], b[16];
            strcpy(a, n > 0 ? "ab" : "c");
            snprintf(b, sizeof b, "%s-%d", a, n);
            printf("%s!\\n", b);
        }
    """
    text = emitted(source, "-D_FORTIFY_SOURCE=2")
    trace = qdlab.explore(text, passes="default<O2>")
    assert "_chk" in text
    assert (trace.verdict, trace.stdout) == ("agrees", "ab-1!\n0\n"), trace.message


UNSEEN = {
    "`@order`": """
        void qsort(void *, unsigned long, unsigned long, int (*)(const void *, const void *));
        static int order(const void *a, const void *b) { return *(const int *)a < *(const int *)b; }
        int least(int *x) { qsort(x, 4, 4, order); return x[0]; }
    """,
    "`@bye`": 'int puts(const char *); __attribute__((destructor)) static void bye() { puts("bye"); } int main() {}',
    "for a later call": "static int last; int swap(int x) { int old = last; last = x; return old; }",
    "half of its code": """
        int ask(void);
        int main() {
            if (ask() != 77777) return 1;
            unsigned sum = 0;
            for (unsigned i = 0; i < 9; i++) sum += i % 2 ? i * 7 : sum / 3;
            return sum;
        }
    """,
}


@pytest.mark.parametrize("words", UNSEEN)
def test_what_no_run_shows_is_an_omission(words):
    kernel = qdlab.explore(emitted(UNSEEN[words]), passes="instsimplify").kernel()
    assert kernel.verdict == "agrees", kernel.message
    assert [each for each in kernel.omissions if words in each.message], kernel.message
