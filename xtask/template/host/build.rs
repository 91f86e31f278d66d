fn main() -> Result<(), kfuse_builder::Error> {
    kfuse_builder::build("../kernels")
}
