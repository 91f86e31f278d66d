//! Host code and kernels that look as if they could merge, one by one.

use crate::support::advise_on;

const KERNELS: &str = "
#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
#define GRID (n + 63) / 64, 64
__global__ void fill(float* y, const float* x, int n) { EACH y[i] = x[i]; }
__global__ void twice(float* y, int n) { EACH y[i] *= 2; }
__global__ void bits(int* y, int n) { EACH y[i] ^= 1; }
__global__ void talk(float* y, int n) { EACH printf(\"%f\", y[i]); }
__global__ void raw(float* y, int n) { EACH asm(\"nanosleep.u32 1;\"); y[0] = 1; }
";

/// The verdict on `body`, in which `A` fills `y` and `B` doubles it.
fn verdict(body: &str) -> (bool, String) {
    let body =
        body.replace("A;", "fill<<<GRID>>>(y, x, n);").replace("B;", "twice<<<GRID>>>(y, n);");
    let host = format!(
        "void host(int n, bool c) {{ float *x, *y; cudaMalloc(&x, n); cudaMalloc(&y, n);\n{body}\nuse(y); }}"
    );
    let advice = advise_on("a.cu", format!("{KERNELS}{host}")).unwrap();
    (advice.chains.iter().any(|it| it.fusable), advice.to_string())
}

#[test]
fn harmless_host_code_does_not_stand_in_the_way() {
    for body in [
        "A; B;",
        "A; printf(\"%d\", n); B;",
        "A; checkCudaErrors(cudaGetLastError()); B;",
        "A; if (cudaGetLastError() != cudaSuccess) return; B;",
        "A; int m = n; twice<<<(m + 127) / 128, 128>>>(y, m);",
        "if (c) { A; B; }",
        "switch (n) { case 1: A; B; break; }",
        "auto run = [&] { A; B; }; run();",
        "do { A; B; } while (c);",
    ] {
        let (merges, advice) = verdict(body);
        assert!(merges, "{body}: {advice}");
    }
}

#[test]
fn each_hazard_is_refused_with_its_line() {
    for (body, why) in [
        ("if (c) A; else B;", "condition"),
        ("A; if (c) B;", "condition"),
        ("switch (n) { case 1: A; case 2: B; }", "condition"),
        ("A; again: B; if (c) goto again;", "condition"),
        ("A;\n#ifdef TWICE\nB;\n#endif", "condition"),
        ("A; if (c) return; B;", "may leave"),
        ("A; cublasSscal(handle, n, 2, y, 1); B;", "in between"),
        ("A; cudaMemset(x, 0, n); B;", "in between"),
        ("A; cudaFree(x); B;", "in between"),
        ("A; cudaEventRecord(done); B;", "marks the point"),
        ("A; cudaSetDevice(1); B;", "may use their data"),
        ("A; n /= 2; B;", "changes `n`"),
        ("A; twice<<<GRID>>>(y, n--);", "may change something"),
        ("A; twice<<<GRID, 0, other>>>(y, n);", "different streams"),
        ("A; twice<<<n / 64, 64>>>(y, n);", "same range"),
        ("A; twice<<<GRID>>>(c ? y + 1 : x, n);", "may overlap"),
        ("A; bits<<<GRID>>>((int*)y, n);", "as `f32` and as `i32`"),
        ("A; talk<<<GRID>>>(y, n);", "prints"),
        ("A; raw<<<GRID>>>(y, n);", "not understood"),
        ("A; elsewhere<<<GRID>>>(y, n);", "not in sight"),
    ] {
        let (merges, advice) = verdict(body);
        assert!(!merges && advice.contains(why) && advice.contains("line "), "{body}: {advice}");
    }
}

#[test]
fn arrays_that_may_overlap_are_tested_by_the_host_or_refused() {
    let function = "void host(float* x, float* y, float* z, float* w, int n) { fill<<<GRID>>>(y, x, n); fill<<<GRID>>>(z, y, n); }";
    let open = advise_on("a.cu", format!("{KERNELS}{function}")).unwrap();
    assert!(
        open.changed[0].text.contains("if (kfuse_apart(x, n, z, n))"),
        "{}",
        open.changed[0].text
    );
    let caller = "void caller(float* all, float* y, int n) { host(all, y, all + 1, y, n); }";
    let known = advise_on("a.cu", format!("{KERNELS}{function}{caller}")).unwrap();
    assert!(
        known.changed.is_empty() && known.chains[0].reason.contains("may pass one array for both"),
        "{known}"
    );
}

#[test]
fn a_getter_of_the_users_may_give_another_array_each_time() {
    let host = "struct Pool { float* get() { return next += 64; } float* next; };
        void host(Pool& pool, float* x, int n) { float *y = pool.get(), *z = pool.get(); fill<<<GRID>>>(y, x, n); fill<<<GRID>>>(z, y, n); }";
    let merged = advise_on("a.cu", format!("{KERNELS}{host}"))
        .unwrap()
        .chains
        .remove(0)
        .merged_kernel
        .unwrap();
    assert!(merged.contains("z[i] = y[i];"), "{merged}");
}

#[test]
fn a_macro_means_nothing_before_its_definition() {
    let late = "void host(float* y, int n) { twice<<<GRID>>>(y, n); pause(y); twice<<<GRID>>>(y, n); }\n#define pause(it)\n";
    assert!(!advise_on("a.cu", format!("{KERNELS}{late}")).unwrap().chains[0].fusable);
}

#[test]
fn an_intermediate_is_dropped_only_if_nothing_else_can_see_it() {
    let is_dropped = |before: &str, after: &str| {
        let host = format!(
            "void host(float* x, float* z, int n) {{ float* y; cudaMalloc(&y, n); {before} fill<<<GRID>>>(y, x, n); fill<<<GRID>>>(z, y, n); {after} }}"
        );
        advise_on("a.cu", format!("{KERNELS}{host}"))
            .unwrap()
            .chains
            .iter()
            .any(|it| it.reason.contains("does not store"))
    };
    assert!(is_dropped("", "cudaFree(y);"));
    for (before, after) in [
        ("", "cudaMemcpy(x, y, n, 0);"),
        ("", "cudaEventRecord(e); twice<<<GRID>>>(y, n);"),
        ("saved = y;", ""),
        ("remember(&y);", ""),
        ("auto later = [&] { use(y); };", "later();"),
        ("", "\n#ifdef DEBUG\nuse(y);\n#endif\n"),
        ("", "thrust::device_ptr<float> held(y);"),
        ("", "for (auto it : {x, y}) use(it);"),
        ("", "return y;"),
    ] {
        assert!(!is_dropped(before, after), "{before} {after}");
    }
}

#[test]
fn rust_kernels_over_different_arrays_each_keep_their_own_bound() {
    let kernels = "#[kernel] unsafe fn copy(x: &Global<f32>, y: &mut Global<f32>) { let i = thread::index_1d(); if i < y.len() { y.write(i, x.read(i)); } }";
    let advice = |grids: [&str; 2]| {
        let launches =
            format!("copy::launch(d, {}, x, y); copy::launch(d, {}, y, z);", grids[0], grids[1]);
        advise_on(
            "a.rs",
            format!(
                "{kernels} fn host(d: &D, g: Grid, x: &T, y: &mut T, z: &mut T) {{ {launches} }}"
            ),
        )
        .unwrap()
        .to_string()
    };
    assert!(
        advice(["g", "g"])
            .contains("if i < y.len() || i < z.len() {\n        // copy\n        if i < y.len() {")
    );
    assert!(
        advice(["Grid::covering(y.len(), 64)", "Grid::covering(z.len(), 64)"])
            .contains("while i < y.len() || i < z.len() {")
    );
    assert!(
        advice(["Grid::covering(y.len(), 64)", "Grid::covering(x.len(), 64)"])
            .contains("lengths of different arrays")
    );
}
