use keepfed::go::Color;
use keepfed::go::sgf::{self, Record};

use crate::support::{assert_fails, shared};

fn only(bytes: impl AsRef<[u8]>) -> keepfed::Result<Record> {
    let mut games = sgf::parse(bytes.as_ref())?;
    assert_eq!(games.len(), 1);
    games.remove(0)
}

#[test]
fn a_game_reads_the_same_however_it_was_saved() {
    const PLAIN: &str = "(;SZ[9];B[cg];W[gc];B[])";
    let expected = only(PLAIN).unwrap();
    assert_eq!(expected.moves, [(Color::Black, 20), (Color::White, 60), (Color::Black, 81)]);
    let utf16 = |bytes: fn(u16) -> [u8; 2], mark: &str| {
        format!("{mark}{PLAIN}").encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    for bytes in [
        &b"\xef\xbb\xbf(\r\n;SZ [9:9]\r\n;B[cg]\r\n;W[gc]\r\n;B[tt])\r\n\x1a"[..],
        b"From: a friend (who won)\n\n(;SiZe[9];Black[cg];White[gc];Black[pass])\n-- sent (late)",
        b"(SZ[9]C[a \\] and ;B[aa\\] \\\\];B[cg](;W[gc](;B[])(;B[aa]))(;W[bb]))",
        b"(;SZ[9]CA[UTF-8]AB[]BL[3]WHO[aa];B[cg]C[caf\xe9];W[gc];B[])",
        b"(;SZ[9];B[cg]C[\x95\x5c];W[gc]C[\x83\x5d];B[])",
        b"(;SZ[9]CA[Big5];B[cg]C[\xb3\x5c];W[gc];B[])",
    ] {
        assert_eq!(only(bytes).unwrap(), expected, "{}", bytes.escape_ascii());
    }
    for mark in ["\u{feff}", ""] {
        for bytes in [utf16(u16::to_le_bytes, mark), utf16(u16::to_be_bytes, mark)] {
            match cfg!(feature = "encodings") {
                true => assert_eq!(only(bytes).unwrap(), expected),
                false => assert_fails(only(bytes), &["`encodings`"]),
            }
        }
    }
}

#[test]
fn stones_are_set_up_in_any_node_before_its_move() {
    let record = only("(;HA[2];AB[aa:bc][dd];W[aa]AE[aa]AW[ee];B[ff]AE[dd])").unwrap();
    let counts = [record.start, record.end]
        .map(|it| [Color::Black, Color::White].map(|color| it.count(color)));
    assert_eq!((record.end.size(), counts), (19, [[6, 1], [6, 1]]));
    assert_eq!(record.end.stone(18 * 19), None, "White's move there was suicide");
}

#[test]
fn a_broken_game_names_its_line_and_the_next_is_still_read() {
    for (broken, said) in [
        ("(;SZ[9]\n;B[jj])", "line 3: [jj] is no point on a 9x9 board"),
        ("(;B[aa]\n;W[aa])", "line 3: move 2 is on A19, which is taken"),
        ("(;SZ[21])", "line 2: a board's size is 2 to 19"),
        ("(;SZ[9:13])", "not a square board"),
        ("(;GM[3])", "another game than Go"),
        ("(;C[me [3k]: hi];B[aa](;W[bb]))", "line 2: there is text outside a value"),
        ("(;B;W[aa])", "a property has no value"),
    ] {
        let mut games = sgf::parse(format!("(;B[aa])\n{broken}(;B[bb];W[cc])").as_bytes()).unwrap();
        assert_fails(games.remove(1), &[said]);
        assert!(games.iter().map(|it| it.as_ref().unwrap().moves.len()).eq([1, 2]), "{broken}");
    }
    assert_fails(sgf::parse(b"<html>(not found)</html>"), &["holds no game"]);
}

#[test]
fn a_game_cut_anywhere_is_an_error() {
    let whole = b"(;SZ[9]C[a\\]];B[cg](;W[gc])(;W[aa]))";
    for length in 0..whole.len() {
        assert!(only(&whole[..length]).is_err(), "{length}");
    }
}

#[test]
fn deep_nesting_reads_up_to_its_limit() {
    let nested = |depth: usize| "(;B[]".repeat(depth) + &")".repeat(depth);
    assert_eq!(only(nested(100_000)).unwrap().moves.len(), 100_000);
    assert_fails(only(nested(1_000_000)), &["at most 100,000 deep"]);
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 40).unwrap();
    assert_fails(sgf::read(huge.path()), &["larger than 256 MiB"]);
}

#[cfg(feature = "cli")]
#[test]
fn the_commands_print_a_line_for_each_game_and_a_bare_count() {
    use crate::support::{json_lines, keepfed};

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "(;SZ[9];B[ee];W[];B[])(;B[zz])").unwrap();
    let output = keepfed().args(["go", "sgf", "--json"]).arg(file.path()).output().unwrap();
    assert_eq!(output.stdout, b"{\"size\":9,\"moves\":3,\"black\":1,\"white\":0,\"area\":81}\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("skipped 1 of 2"));
    let counted = json_lines(keepfed().args(["go", "perft", "--size", "2", "--depth", "7"]));
    assert_eq!(counted.unwrap(), [1088]);
}

#[test]
#[ignore = "needs KEEPFED_SHARED_DIR"]
fn shared_records_of_servers_and_editors_match_sgfmill() {
    let table = std::fs::read_to_string(shared("data/go/sgf/expected.tsv")).unwrap();
    assert_eq!(table.lines().count(), 25);
    for line in table.lines().skip(1) {
        let path = line.split('\t').next().unwrap();
        let Record { moves, end, .. } =
            sgf::read(shared("data/go/sgf").join(path)).unwrap().remove(0).unwrap();
        let [black, white] = [Color::Black, Color::White].map(|color| end.count(color));
        assert_eq!(
            format!("{path}\t0\t{}\t{}\t{black}\t{white}\t{}", end.size(), moves.len(), end.area()),
            line
        );
    }
}

#[test]
fn komi_and_results_are_read_as_servers_write_them() {
    for (properties, komi, outcome) in [
        ("KM[6.50]RE[B+Resign]", Some(6.5), Some("B+R")),
        ("KM[-2,5]RE[w+0,5]", Some(-2.5), Some("W+0.5")),
        ("KM[375]RE[W+Time]", Some(7.5), Some("W+F")),
        ("KM[650]RE[Jigo]", Some(6.5), Some("0")),
        ("AP[foxwq]KM[50]RE[Void]", Some(0.5), None),
        ("KM[50]RE[?]", Some(50.0), None),
        ("KM[nan]", None, None),
    ] {
        let record = sgf::parse(format!("(;{properties})").as_bytes()).unwrap().remove(0).unwrap();
        assert_eq!(
            (record.komi, record.outcome.map(|it| it.to_string()).as_deref()),
            (komi, outcome)
        );
    }
}

#[test]
fn a_record_reads_as_it_was_written() {
    let text = r"(;SZ[5]KM[1]PB[a\]\\é]RE[B+2]AB[aa:bb]AW[ee];W[cc];W[];AE[aa]AW[dd];B[ca])";
    let record = sgf::parse(text.as_bytes()).unwrap().remove(0).unwrap();
    assert_eq!(record.players[0], r"a]\é");
    assert_eq!(sgf::parse(record.to_string().as_bytes()).unwrap().remove(0).unwrap(), record);
    assert_eq!(*record.replay(usize::MAX, 0.0, |_, _| {}).unwrap().position(), record.end);
}
