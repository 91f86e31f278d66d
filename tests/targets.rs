//! What must hold of the PTX of each target. It is apart from the suite, since it is built again for each set of targets.

fn test_ptx() -> kfuse::Ptx {
    kfuse::include_ptx!()
}

#[test]
fn each_targets_ptx_keeps_a_barrier_on_one_path() -> kfuse::Result<()> {
    assert!(test_ptx().targets().count() > 0);
    for target in test_ptx().targets() {
        let modules = test_ptx().modules(target)?;
        let (_, ptx) = modules
            .iter()
            .find(|(entry, _)| entry.starts_with("barrier_between_branches"))
            .unwrap();
        assert_eq!(
            ptx.matches("bar.sync").count() + ptx.matches("barrier.sync").count(),
            1,
            "{ptx}"
        );
    }
    Ok(())
}

#[test]
fn each_targets_ptx_has_no_kernel_twice() -> kfuse::Result<()> {
    for ptx in [kfuse_cli::ptx(), test_ptx()] {
        assert!(ptx.targets().count() > 0);
        for target in ptx.targets() {
            let mut seen = std::collections::HashMap::new();
            for (names, module) in ptx.distinct_modules(target)? {
                let twin = seen.insert(module.replace(&names[0], ""), names[0].clone());
                assert_eq!(twin, None, "{names:?}");
            }
        }
    }
    Ok(())
}
