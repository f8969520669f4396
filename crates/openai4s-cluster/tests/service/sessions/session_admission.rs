//! Who may connect, what is refused, and what stored files still open.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Instant;

use openai4s_cluster::bootstrap_cred::{Authority, Claims, Credential};
use openai4s_cluster::worker_gate::{Dialer, Fingerprint};
use openai4s_cluster::{Cancel, Continuity, Session, Sweep, TaskList, WorkerIo};
use serde_json::Value;
use slurm_lab::eventually;

use super::support::{
    connect, fake_pair, read_error, receive, send, shared_folder, start, state_folder,
};
use crate::fixture::{Fixture, request, seconds};

fn claims(session: &Session, attempt: u64) -> Claims {
    Claims::new(session.id().as_str().parse().unwrap(), attempt, 0)
}

fn address(folder: &Path) -> (u16, Fingerprint) {
    let address: Value =
        serde_json::from_slice(&fs::read(folder.join("address")).unwrap()).unwrap();
    let fingerprint = address["fingerprint"].as_str().unwrap().parse().unwrap();
    (address["port"].as_u64().unwrap() as u16, fingerprint)
}

/// Presents the credential as a process that has never connected.
fn dial(fixture: &Fixture, credential: &Credential) -> Result<(), &'static str> {
    let (port, fingerprint) = address(&shared_folder(&fixture.folder));
    let dialer = Dialer::new("127.0.0.1", port, fingerprint);
    dialer.dial(credential, Instant::now() + seconds(120)).map(drop).map_err(|error| error.code())
}

fn credential(fixture: &Fixture, claims: &Claims) -> Credential {
    let path = shared_folder(&fixture.folder).join(claims.file_name());
    eventually("the credential is issued", || Credential::read_from(&path).ok())
}

pub(crate) fn a_credential_admits_one_worker_even_across_a_restart() {
    let fixture = Fixture::new();
    let sessions = fixture.cluster.sessions().build().unwrap();
    let session = start(&sessions, &request());
    let copy = credential(&fixture, &claims(&session, 0));
    let forged = Authority::in_memory().issue(&claims(&session, 0), seconds(600)).unwrap();
    assert_eq!(dial(&fixture, &forged), Err("refused"));

    let worker = session.connect_test_worker().unwrap();
    assert_eq!(dial(&fixture, &copy), Err("refused"));
    sessions.server().shutdown();
    let sessions = fixture.another_cluster().sessions().build().unwrap();
    assert_eq!(dial(&fixture, &copy), Err("refused"));

    let (service, continuity) = connect(&sessions.attach(session.id()).unwrap());
    send(&worker, "still here");
    assert_eq!((continuity, receive(&service, 10).as_str()), (Continuity::New, "still here"));
    for folder in [state_folder(&fixture.folder), shared_folder(&fixture.folder)] {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([folder]) {
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
}

pub(crate) fn after_a_preemption_only_the_new_attempt_can_connect() {
    let fixture = Fixture::new();
    let sessions = fixture.cluster.sessions().build().unwrap();
    let (session, [service, old_worker]) = fake_pair(&fixture, &sessions);
    send(&old_worker, "last");
    old_worker.wait_until_delivered().unwrap();
    fixture.fake.preempt(session.id()).unwrap();
    assert_eq!(read_error(&old_worker).code(), "refused");
    assert_eq!(
        (receive(&service, 4).as_str(), read_error(&service).code()),
        ("last", "state_lost")
    );
    let _worker = session.connect_test_worker().unwrap();
    assert_eq!(connect(&session).1, Continuity::Replaced);

    // An attempt that never connected had no state, and its unspent credential is void.
    let early = start(&sessions, &request().retries(1));
    let unspent = credential(&fixture, &claims(&early, 0));
    fixture.fake.preempt(early.id()).unwrap();
    credential(&fixture, &claims(&early, 1));
    assert_eq!(dial(&fixture, &unspent), Err("refused"));
    let _worker = early.connect_test_worker().unwrap();
    assert_eq!(connect(&early).1, Continuity::New);
}

pub(crate) fn what_cannot_be_a_session_is_refused_before_any_job() {
    let (fixture, never) = (Fixture::new(), Cancel::new());
    let builder = || fixture.cluster.sessions();
    for builder in
        [builder().idle_timeout(seconds(0)), builder().service_timeout(seconds(u64::MAX))]
    {
        assert_eq!(builder.build().unwrap_err().code(), "invalid_request");
    }
    let sessions = builder().build().unwrap();
    let refusal = |request| sessions.start(&request, WorkerIo::Stdio, &never).unwrap_err().code();
    assert_eq!(refusal(request().restarts(1)), "invalid_request");
    let sweep = Sweep::new(TaskList::array("0-9").unwrap());
    assert_eq!(refusal(request().sweep(sweep)), "invalid_request");
    assert_eq!(refusal(request().gpus(99)), "too_many_gpus");
    assert!(fixture.fake.submitted().is_empty());

    let keyed = |key: &str| request().key(key.parse().unwrap());
    let plain = fixture.submit(&keyed("plain"));
    assert_eq!(refusal(keyed("plain")), "key_conflict");
    assert_eq!(sessions.attach(&plain).unwrap_err().code(), "unknown_session");
    assert_eq!(sessions.attach(&"run_0".parse().unwrap()).unwrap_err().code(), "unknown_run");

    let session = start(&sessions, &keyed("session"));
    assert_eq!(start(&sessions, &keyed("session")).id(), session.id());
    assert_eq!(session.connect(Instant::now(), &never).unwrap_err().code(), "timed_out");
    let runs = fixture.cluster.runs();
    assert_eq!(runs.details(session.id(), &never).unwrap().command, ["train"]);
    assert_eq!(runs.rerun_order(session.id()).unwrap_err().code(), "invalid_request");
    fixture.fake.fail(session.id(), 1).unwrap();
    eventually("the session is gone", || sessions.server().sessions().is_empty().then_some(()));
    assert_eq!(refusal(keyed("session")), "session_ended");
}

pub(crate) fn a_damaged_record_affects_no_other_session_and_ends_no_worker() {
    let fixture = Fixture::new();
    let sessions = fixture.cluster.sessions().build().unwrap();
    let [(damaged, [_, worker]), (sound, _ends)] = [(); 2].map(|()| fake_pair(&fixture, &sessions));
    sessions.server().shutdown();
    let path = state_folder(&fixture.folder).join(format!("{}.session", damaged.id()));
    let record = fs::read_to_string(&path).unwrap();
    fs::write(&path, record.replace(r#""version":1"#, r#""version":2"#)).unwrap();

    let sessions = fixture.another_cluster().sessions().build().unwrap();
    assert_eq!(sessions.attach(damaged.id()).unwrap_err().code(), "session_damaged");
    connect(&sessions.attach(sound.id()).unwrap());
    let any = Authority::in_memory().issue(&claims(&damaged, 0), seconds(600)).unwrap();
    assert_eq!(dial(&fixture, &any), Err("gate_unreachable"));

    fs::write(&path, record).unwrap();
    send(&connect(&sessions.attach(damaged.id()).unwrap()).0, "back");
    assert_eq!(receive(&worker, 4), "back");
}

pub(crate) fn the_files_of_version_one_open() {
    let fixture = Fixture::new();
    let run = fixture.submit(&request());
    let (stored, state) =
        (Path::new("tests/service/sessions/fixtures"), state_folder(&fixture.folder));
    fs::create_dir_all(&state).unwrap();
    fs::set_permissions(&state, fs::Permissions::from_mode(0o700)).unwrap();
    for name in ["server", "identity", &format!("{run}.session")] {
        let fixture = format!("{}-1.json", name.rsplit('.').next().unwrap());
        fs::copy(stored.join(fixture), state.join(name)).unwrap();
    }
    let shared = fixture.folder.path().join("cluster-work/sessions/00112233445566aa");
    fs::create_dir_all(&shared).unwrap();
    fs::copy(stored.join("address-1.json"), shared.join("address")).unwrap();
    let (old_port, old_fingerprint) = address(&shared);

    let sessions = fixture.cluster.sessions().build().unwrap();
    assert_eq!(address(&shared), (old_port, old_fingerprint));
    // The record has a worker, so no other gets a credential.
    let session = sessions.attach(&run).unwrap();
    assert!(!shared.join(claims(&session, 0).file_name()).exists());
}
