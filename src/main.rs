// Rust's own start-up reads /proc and maps signal stacks, at every launch, only to word a stack overflow.
#![no_main]

#[expect(unsafe_code, reason = "with no_main, no other symbol has this name")]
#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    cordon::cli::main()
}
