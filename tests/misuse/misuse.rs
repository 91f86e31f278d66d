//! Misuse gets an error at the user's own token, and safe code cannot break the safety model.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
