import kernellab as kl


def test_the_card_shows_signature_resources_and_warnings_as_text_and_html():
    module = kl.compile("""__global__ void k(float* x) {
        __shared__ volatile float s[512]; int unused; s[threadIdx.x] = *x; }
        template <class T> __global__ void t(const T* x) {}""")
    for shown in (repr(module), module._repr_html_()):
        for part in ("k(float* x)", "registers", "2 KiB static shared", "no spills", "line 2: warning", "(const T* x)"):
            assert part in shown
        assert kl.device().name in shown
    assert "<details>" in module._repr_html_()


def test_users_text_stays_text_in_html():
    attack = "<script>alert(1)</script>"
    shown = [
        kl.compile(f'__global__ void k() {{ int unused; /* {attack} */ asm("// {attack}"); }}'),
        kl.compile(f"// {attack}\n" * 500 + ".entry k() { ret; }"),
        kl.Timing(attack, (1.0, 2.0), attack, "measured", label=attack, notes=(attack,)),
    ]
    for item in shown:
        assert "<script" not in item._repr_html_()
        assert "&lt;script" in item._repr_html_()
