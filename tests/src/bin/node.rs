//! A process that holds one engine, and does what a test tells it to.

fn main() -> std::io::Result<()> {
    xlane_tests::serve()
}
