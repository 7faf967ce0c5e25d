//! `weir run`: what it prints, and how it ends.

use crate::support::Sandbox;

#[test]
fn tsv_escapes_text_and_tells_null_from_it() {
    let ended = Sandbox::new().run("SELECT 'a' || CHR(9) || CHR(10) || '\\N' AS s, CAST(NULL AS INT) AS n, 1.50").ok();
    assert_eq!(ended.stdout, "op\ts\tn\tEXPR$2\n+I\ta\\t\\n\\\\N\t\\N\t1.50\n");
    assert_eq!(ended.stderr, "");
}
