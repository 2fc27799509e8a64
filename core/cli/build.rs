//! Links the executable so that it starts quickly, since every command is this one large program.

fn main() {
    println!("cargo::rerun-if-env-changed=CAPSTAN_PIE");
    if !std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "gnu") {
        return;
    }
    // The unwinder is linked in, which saves loading `libgcc_s.so`.
    println!("cargo::rustc-link-arg-bins=-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive");
    // The address is fixed, because relocating the executable takes more of a `csub`'s time than
    // anything that the command does. Libraries, heap, stack and policies are still placed at random.
    if std::env::var_os("CAPSTAN_PIE").is_none() {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
