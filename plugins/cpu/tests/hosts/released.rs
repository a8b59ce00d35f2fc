//! What users wrote and stored with each release still works.

#[path = "../../../../tests/released/0.1.0/host.rs"]
mod rust_0_1_0;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::{bare, build_on, checked, libraries, root, succeed};

fn releases() -> Vec<PathBuf> {
    let entries = root().join("tests/released").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|folder| folder.join("include").is_dir()).collect();
    assert!(!releases.is_empty());
    releases
}

#[test]
fn the_rust_host_works() {
    rust_0_1_0::main(&libraries().join("libpjrt_tenon_cpu.so")).unwrap();
}

#[test]
fn the_c_hosts_work_as_they_were_built_and_when_built_again() {
    for release in releases() {
        for source in ["host.c", "host.cpp"].map(|name| release.join(name)) {
            let (old, new) = (build_on(&release, &source), build_on(&root(), &source));
            for mut host in [checked(old.path().join("host")), bare(new.path().join("host"))] {
                let output = succeed(host.arg(release.join("cpu.tenon")).env("TENON_PLATFORM", "cpu"));
                assert_eq!(output.stdout, b"64.00 8.00 24.00 96.00\n");
            }
        }
    }
}

/// A C program that prints the place and size of each of a header's fields, and the value of each constant.
fn describing(header: &Path) -> String {
    let (mut lines, mut owner) = (String::new(), None);
    for line in std::fs::read_to_string(header).unwrap().lines() {
        match (owner, &line.split_whitespace().collect::<Vec<_>>()[..]) {
            (None, &["struct" | "union", name, "{"]) => owner = Some(name),
            (Some(_), ["};"]) => owner = None,
            // Versions and the sizes of structs may grow.
            (None, ["#define", name, _, ..]) if !["_MINOR", "_VERSION", "_SIZE"].iter().any(|it| name.contains(it)) => {
                writeln!(lines, r#"printf("{name} %lld\n", (long long){name});"#).unwrap();
            }
            (Some(owner), [first, ..])
                if (line.ends_with(';') || line.contains("(*"))
                    && !first.starts_with("//")
                    && !line.starts_with("   ") =>
            {
                let declarator = line.split_once("(*").map_or(line, |(_, rest)| rest.split(')').next().unwrap());
                let field = declarator.trim_end_matches(';').rsplit([' ', '*']).next().unwrap();
                let place = format!("offsetof({owner}, {field}), sizeof((({owner} *)0)->{field})");
                writeln!(lines, r#"printf("{owner}.{field} %zu %zu\n", {place});"#).unwrap();
            }
            _ => {}
        }
    }
    format!("#include <stdio.h>\n#include <tenon/pjrt.h>\nint main(void) {{\n{lines}}}\n")
}

#[test]
fn no_field_has_moved_and_no_constant_has_changed() {
    for release in releases() {
        let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&source, describing(&release.join("include/tenon/pjrt.h"))).unwrap();
        let [then, now] = [release, root()].map(|headers| {
            String::from_utf8(succeed(&mut bare(build_on(&headers, source.path()).path().join("host"))).stdout).unwrap()
        });
        assert!(then.lines().count() > 1000, "{then}");
        then.lines().zip(now.lines()).for_each(|(then, now)| assert_eq!(then, now));
    }
}
