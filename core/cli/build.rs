//! Links the executable at a fixed address.
//!
//! Every command is this one large program, and relocating it takes more of a `csub`'s time than
//! anything that the command does. Its libraries, heap, stack and policies are still placed at random.

fn main() {
    println!("cargo::rerun-if-env-changed=CAPSTAN_PIE");
    let is_glibc = std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "gnu");
    if is_glibc && std::env::var_os("CAPSTAN_PIE").is_none() {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
