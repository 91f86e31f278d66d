//! Generates programs, with hazards and without, and runs each beside its merged copy on the host.

use std::{fmt::Write, fs, process::Command};

use fastrand::Rng;

use crate::support::{advise_on, seeded};

const PROGRAMS: usize = 240;
const ARRAYS: [&str; 4] = ["a", "b", "c", "d"];

/// The threads of a launch run up or down, so that a race shows whichever way it goes.
const RUNTIME: &str = r#"
static bool is_reversed;
template <class T> void cudaMalloc(T** array, size_t bytes) {
    *array = (T*)malloc(bytes);
    for (size_t i = 0; i < bytes / 4; i++) (*array)[i] = T(rand() % 37);
}
void cudaMemcpy(void* to, const void* from, size_t bytes, int) { memmove(to, from, bytes); }
void cudaMemset(void* to, int value, size_t bytes) { memset(to, value, bytes); }
void cudaDeviceSynchronize() {}
template <class F> void launch(bool cooperates, dim3 grid, dim3 block, F kernel) {
    if (cooperates) return kfuse::run_grid(grid, block, true, kernel);
    gridDim = grid, blockDim = block;
    unsigned size = block.x * block.y, count = grid.x * grid.y * size;
    for (unsigned turn = 0; turn < count; turn++) {
        unsigned at = is_reversed ? count - 1 - turn : turn;
        blockIdx = kfuse::place(at / size, grid), threadIdx = kfuse::place(at % size, block);
        kernel();
    }
}
void show(const unsigned* array) {
    unsigned hash = 0;
    for (int i = 0; i < 400; i++) hash = hash * 31 + array[i];
    printf("%u ", hash);
}
void meddle(unsigned* array) { array[3] += 1; }
"#;

struct Program {
    text: String,
    has_hazard: bool,
}

struct Generator<'a> {
    random: &'a mut Rng,
    /// How often a choice is a hazardous one.
    risk: f64,
    has_hazard: bool,
}

impl Generator<'_> {
    fn pick<'t>(&mut self, safe: &[&'t str], hazards: &[&'t str]) -> &'t str {
        let is_hazard = !hazards.is_empty() && self.random.f64() < self.risk;
        self.has_hazard |= is_hazard;
        self.random.choice(if is_hazard { hazards } else { safe }).unwrap()
    }

    /// A kernel, and the grid that it needs for `COUNT` elements.
    fn kernel(&mut self, name: &str, is_last: bool) -> (String, &'static str) {
        let own = ["i", "i + 0", "2 * i - i"];
        let others = [
            "i + 1",
            "n - 1 - i",
            "(i + 1) % n",
            "0",
            "i / 2",
            "i % 7",
            "y[i] % n",
            "i > 0 ? i - 1 : 0",
            "i ^ 1",
            "i + w",
            "threadIdx.x",
            "2 * i",
        ];
        let (first, second, target) = (
            self.pick(&own, &others),
            self.pick(&own, &others),
            self.pick(&own, &["i + 1", "n - 1 - i", "2 * i", "i + w"]),
        );
        let work = self.pick(
            &[
                "out[T] = x[F] * 3 + k;",
                "out[T] += x[F] ^ y[S];",
                "unsigned v = x[F]; if (v % 2) out[T] = v + y[S];",
                "if (x[F] % 3) { out[T] = k; } else { out[T] = y[S] + i; }",
                "const unsigned* p = x + (F); out[T] = mix(*p, y[S]);",
                "unsigned v = x[F]; unsigned& o = out[T]; o = o * 5 + v;",
                "unsigned s = 0; for (int j = 0; j < 3; j++) s += x[F] * j; out[T] = s;",
            ],
            &[
                "k += x[F]; out[T] = k;",
                "atomicAdd(out, x[F]);",
                "out[T] = x[F] + blockIdx.x;",
                "for (int j = 0; j < 2; j++) out[T] += x[i + j];",
                "if (x[F] % 5 == 0) return; out[T] = k;",
                "i += 1; out[T] = x[F];",
            ],
        );
        let work = work.replace('T', target).replace('F', first).replace('S', second);
        let index = "blockIdx.x * blockDim.x + threadIdx.x";
        let covering = "(COUNT + 31) / 32, 32";
        let shapes = [
            (format!("int i = {index}; if (i < n) {{ {work} }}"), covering),
            (format!("int i = {index}; if (i >= n) return; {work}"), "COUNT / 64 + 1, 64"),
            (
                format!("for (int i = {index}; i < n; i += blockDim.x * gridDim.x) {{ {work} }}"),
                "2, 16",
            ),
            (
                format!(
                    "int i = {index}; while (n > i) {{ {{ {work} }} i += gridDim.x * blockDim.x; }}"
                ),
                "3, 8",
            ),
            (format!("int i = {index}; if (i <= n) {{ {work} }}"), covering),
            (format!("int i = {index}; if (i < n) {{ {work} }}"), "COUNT / 32, 32"),
            (format!("int i = {index}; {work}"), covering),
            (format!("int i = {index}; if (i > 0 && i < n - 1) {{ {work} }}"), covering),
            (
                format!(
                    "int u = {index}, r = blockIdx.y * blockDim.y + threadIdx.y; if (u < w && r < n / w) {{ int i = r * w + u; {work} }}"
                ),
                "dim3((w + 3) / 4, (COUNT / w + 3) / 4), dim3(4, 4)",
            ),
        ];
        let tree = format!(
            "__shared__ unsigned s[32]; int t = threadIdx.x, i = {index}; s[t] = i < n ? x[{first}] : 0; __syncthreads(); \
            for (int h = 16; h > 0; h /= 2) {{ if (t < h) s[t] += s[t + h]; __syncthreads(); }} if (t == 0) atomicAdd(sum, s[0]);"
        );
        let place =
            self.pick(&["0", "1", "2", "3"], &["4", "5", "6", "7", "8"]).parse::<usize>().unwrap();
        let (body, grid) = if is_last && self.random.u8(..4) == 0 {
            (tree, covering)
        } else {
            shapes[place].clone()
        };
        (
            format!(
                "__global__ void {name}(unsigned* out, const unsigned* x, const unsigned* y, unsigned* sum, unsigned k, int n, int w) {{ {body} }}\n"
            ),
            grid,
        )
    }

    fn program(mut self, number: usize) -> Program {
        let (mut text, mut launches, stages) =
            (String::new(), String::new(), self.random.usize(2..5));
        let mut previous = "a";
        for stage in 0..stages {
            let name = format!("k{number}s{stage}");
            let (kernel, grid) = self.kernel(&name, stage + 1 == stages);
            let (out, y, count) = (
                self.pick(&ARRAYS, &["a + 1", "alias", "either"]),
                self.pick(&ARRAYS, &["b + 2", "&c[w]", "alias"]),
                self.pick(&["n"], &["(n / 2)", "(n - 1)"]),
            );
            let between = self.pick(
                &["", "", "cudaDeviceSynchronize();"],
                &[
                    "k++;",
                    "n -= 10;",
                    "cudaMemcpy(d, a, 40, 0);",
                    "cudaMemset(b, 0, 40);",
                    "meddle(c);",
                    "k = a[5];",
                    "b[1] = 9;",
                    "show(c);",
                    "if (flag) ",
                    "{ unsigned* t = a; a = b; b = t; }",
                    "alias = c;",
                    "alias[2] = 1;",
                    "for (int r = 0; r < 2; r++) ",
                ],
            );
            let between = if stage == 0 { "" } else { between };
            writeln!(
                launches,
                "    {between}\n    {name}<<<{}>>>({out}, {previous}, {y}, sum, k, {count}, w);",
                grid.replace("COUNT", count)
            )
            .unwrap();
            (text, previous) = (text + &kernel, out);
        }
        let shown: String = ARRAYS
            .iter()
            .filter(|it| **it == previous || self.random.bool())
            .map(|it| format!("show({it}); "))
            .collect();
        let made: String = ARRAYS
            .iter()
            .chain(&["sum"])
            .map(|it| format!("unsigned* {it}; cudaMalloc(&{it}, 4000); "))
            .collect();
        let aliases = if launches.contains("alias") || launches.contains("either") {
            "unsigned *alias = a, *either = flag ? b + 1 : c;"
        } else {
            ""
        };
        let looped = self.pick(&["", "for (int step = 0; step < 3; step++) "], &[]);
        let (start, end) = match self.pick(&["inline"], &["called"]) {
            "inline" => (String::new(), format!("{looped}{{\n{launches}}}")),
            _ => {
                let given =
                    [self.pick(&["a", "b", "b + 1"], &[]), self.pick(&["d", "c", "a + 3"], &[])];
                let parameters = "unsigned* a, unsigned* b, unsigned* c, unsigned* d, unsigned* sum, unsigned k, int n, int w, bool flag";
                let call = format!(
                    "void (*hidden)({parameters}) = inner{number}; hidden({}, b, c, {}, sum, k, n, w, flag);",
                    given[0], given[1]
                );
                (format!("void inner{number}({parameters}) {{ {aliases}\n{launches}}}\n"), call)
            }
        };
        writeln!(text, "{start}void program{number}(int n, int w, bool flag) {{\n{made}{aliases} unsigned k = 7;\n{end}\n{shown}show(sum);\n}}").unwrap();
        Program { text, has_hazard: self.has_hazard }
    }
}

/// A line for each program, with its threads run up and then down.
fn outputs(source: &str, programs: usize) -> [Vec<String>; 2] {
    let (mut text, mut rest) = (include_str!("../src/verify/host.h").to_owned() + RUNTIME, source);
    while let Some((before, after)) = rest.split_once("<<<") {
        let (before, name) = before.split_at(before.rfind([' ', '\n']).unwrap() + 1);
        let ((grid, after), definition) = (
            after.split_once(">>>").unwrap(),
            source.split_once(&format!("void {name}(")).unwrap().1,
        );
        let (arguments, after) = after.split_once(';').unwrap();
        let cooperates = definition
            .split("\nvoid ")
            .next()
            .unwrap()
            .split("__global__")
            .next()
            .unwrap()
            .contains("__syncthreads");
        write!(text, "{before}launch({cooperates}, {grid}, [&] {{ {name}{arguments}; }});")
            .unwrap();
        rest = after;
    }
    let calls: String = (0..programs)
        .map(|it| {
            format!(
                "srand(1); program{it}(90, 10, true); program{it}(150, 6, false); puts(\"\");\n"
            )
        })
        .collect();
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("all.cpp"),
        format!("{text}{rest}\nint main(int count, char**) {{ is_reversed = count > 1;\n{calls}}}"),
    )
    .unwrap();
    let built = Command::new("c++")
        .current_dir(&folder)
        .args(["-std=c++17", "-w", "-U_FORTIFY_SOURCE", "all.cpp"])
        .output()
        .unwrap();
    assert!(
        built.status.success(),
        "{:.1000}\nin {:?}",
        String::from_utf8_lossy(&built.stderr),
        folder.keep()
    );
    [&[][..], &["down"]].map(|order| {
        let printed =
            Command::new(folder.path().join("a.out")).args(order).output().unwrap().stdout;
        let lines: Vec<String> =
            String::from_utf8(printed).unwrap().lines().map(str::to_owned).collect();
        assert_eq!(lines.len(), programs);
        lines
    })
}

const MIX: &str = "__device__ unsigned mix(unsigned a, unsigned b) { return a * 7 + b; }\n";

/// The programs whose copies give other results, of those that do not race with themselves.
fn wrongly_merged(original: &str, copy: &str, programs: usize) -> Vec<usize> {
    let ([up, down], copies) = (outputs(original, programs), outputs(copy, programs));
    (0..programs)
        .filter(|&it| up[it] == down[it] && copies.iter().any(|copy| copy[it] != up[it]))
        .collect()
}

#[test]
fn no_generated_chain_is_merged_wrongly_and_every_safe_one_is_merged() {
    let (mut random, mut merged_with_hazards) = (seeded(), 0);
    let programs: Vec<Program> = (0..PROGRAMS)
        .map(|it| {
            Generator {
                random: &mut random,
                risk: [0.0, 0.03, 0.08, 0.15][it % 4],
                has_hazard: false,
            }
            .program(it)
        })
        .collect();
    let mut copies = Vec::new();
    for Program { text, has_hazard } in &programs {
        let advice = advise_on("program.cu", format!("{MIX}{text}")).unwrap();
        let launches = text.matches("<<<").count();
        assert!(
            *has_hazard
                || advice.chains.len() == 1
                    && advice.chains[0].fusable
                    && advice.chains[0].kernels.len() == launches,
            "{text}\n{advice}"
        );
        merged_with_hazards += usize::from(*has_hazard && !advice.changed.is_empty());
        copies.push(advice.changed.first().map_or(text.clone(), |it| it.text.replace(MIX, "")));
    }
    assert!(merged_with_hazards > PROGRAMS / 8);
    let original: String = programs.iter().map(|it| &*it.text).collect();
    let wrong =
        wrongly_merged(&format!("{MIX}{original}"), &format!("{MIX}{}", copies.concat()), PROGRAMS);
    assert!(wrong.is_empty(), "{wrong:?}\n{}\n{}", programs[wrong[0]].text, copies[wrong[0]]);
}

#[test]
fn the_comparison_catches_a_planted_wrong_merge() {
    let program = "__global__ void first(unsigned* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] += 1; }
        __global__ void second(unsigned* x, unsigned* y, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = x[i + 0]; }
        void program0(int n, int, bool) {
            unsigned *x, *y; cudaMalloc(&x, 4000); cudaMalloc(&y, 4000);
            first<<<8, 32>>>(x, n); second<<<8, 32>>>(x, y, n); show(x); show(y);
        }";
    let copy = advise_on("program.cu", program).unwrap().changed.remove(0).text;
    assert!(wrongly_merged(program, &copy, 1).is_empty());
    for neighbour in ["i + 1", "i ? i - 1 : 0"] {
        assert_eq!(
            wrongly_merged(
                &program.replace("i + 0", neighbour),
                &copy.replace("i + 0", neighbour),
                1
            ),
            [0]
        );
    }
}
