//! What the worker's program sees, and how its end reaches the service.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::{fs, thread};

use openai4s_cluster::worker_session::Error;
use openai4s_cluster::{Cancel, Continuity, Phase, Request, Stream, WorkerIo};

use super::support::{Site, ask, code, connect, pattern, read_error, receive, role, shell, start};
use crate::fixture::block_on;

pub(crate) fn any_program_gets_the_stream_and_logs_its_stderr() {
    let site = Site::local("");
    let script = site.folder.path().join("no interpreter line");
    fs::write(&script, "echo starting >&2; tr a-z A-Z").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700)).unwrap();
    let session = start(&site.sessions(), &Request::new([script]));
    let (mut stream, continuity) = connect(&session);
    assert_eq!((continuity, stream.attempt()), (Continuity::New, 0));
    stream.write_all(b"quiet\0\n").unwrap();
    stream.close_write().unwrap();
    assert!(stream.write(b"late").is_err());
    assert_eq!(io::read_to_string(stream).unwrap(), "QUIET\0\n");
    assert_eq!(site.wait(session.id()).phase, Phase::Completed);
    assert_eq!(site.log(session.id(), Stream::Stderr), "starting\n");
}

pub(crate) fn a_failure_is_an_error_after_the_last_byte_and_never_a_clean_end() {
    let site = Site::local("");
    let sessions = site.sessions();
    let cases = [
        (shell("printf half; exit 3"), "half", 3),
        (shell("printf half; kill -9 $$"), "half", 137),
        (Request::new(["/no/such/program"]), "", 127),
    ];
    let started = cases.map(|(request, output, code)| (start(&sessions, &request), output, code));
    for (session, output, exit_code) in started {
        // The output of a worker that has come and gone is still there.
        site.wait(session.id());
        let error = match output {
            "" => {
                session.connect(None, &Cancel::new()).map_or_else(|it| it, |it| read_error(&it.0))
            }
            _ => {
                let stream = connect(&sessions.attach(session.id()).unwrap()).0;
                assert_eq!(receive(&stream, output.len()), output);
                read_error(&stream)
            }
        };
        let Error::Ended { status, .. } = error else { panic!("{error}") };
        assert_eq!(status.exit_code, Some(exit_code));
    }
}

pub(crate) fn the_output_ends_when_it_is_closed_or_its_program_exits() {
    let site = Site::local("");
    let sessions = site.sessions();
    let closing = start(&sessions, &shell("echo last; exec >&-; read line; exit $line"));
    let leaving_a_child = start(&sessions, &shell("sleep 300 & echo last"));
    assert_eq!(io::read_to_string(connect(&leaving_a_child).0).unwrap(), "last\n");
    assert_eq!(site.wait(leaving_a_child.id()).phase, Phase::Completed);

    let mut stream = connect(&closing).0;
    assert_eq!(io::read_to_string(&stream).unwrap(), "last\n");
    stream.write_all(b"7\n").unwrap();
    assert_eq!(site.wait(closing.id()).exit_code, Some(7));
}

pub(crate) fn only_rank_zero_has_the_stream() {
    let site = Site::local("");
    let script = "echo rank $RANK; read line; echo got $line.";
    let session = start(&site.sessions(), &shell(script).nodes(2.try_into().unwrap()));
    let stream = connect(&session).0;
    assert_eq!(receive(&stream, 7), "rank 0\n");
    assert_eq!(ask(&stream, "hello"), "got hello.");
    assert_eq!(site.wait(session.id()).phase, Phase::Completed);
    assert_eq!(site.log(session.id(), Stream::Stdout), "[1] rank 1\n[1] got .\n");
}

pub(crate) fn a_rust_worker_needs_no_bridge() {
    let site = Site::local("");
    let session = site.sessions().start(&role("echo"), WorkerIo::Direct, &Cancel::new()).unwrap();
    let (stream, sent, mut echoed) = (connect(&session).0, pattern(3 << 20), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.close_write()).unwrap());
        Read::read_to_end(&mut &stream, &mut echoed).unwrap();
    });
    assert!(echoed == sent);
    assert_eq!(site.wait(session.id()).phase, Phase::Completed);
}

pub(crate) fn tokio_reads_and_writes_at_once_on_one_thread() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let site = Site::local("");
    let (sessions, sent, mut echoed) = (site.sessions(), pattern(5 << 20), Vec::new());
    block_on(async {
        let request = shell("head -c 5242880; sleep 300");
        let session = sessions.start_async(&request, WorkerIo::Stdio).await.unwrap();
        let (mut reader, _) = session.connect_async().await.unwrap();
        let mut writer = reader.clone();
        let write = async {
            AsyncWriteExt::write_all(&mut writer, &sent).await?;
            writer.shutdown().await
        };
        echoed.resize(sent.len(), 0);
        let read = AsyncReadExt::read_exact(&mut reader, &mut echoed);
        futures_util::future::try_join(write, read).await.unwrap();

        // Closing wakes a task that is waiting to read.
        let (read, closed) =
            futures_util::future::join(reader.read_u8(), session.close_async()).await;
        assert_eq!((code(read), closed.unwrap().phase), ("session_closed", Phase::Cancelled));
    });
    assert!(echoed == sent);
}
