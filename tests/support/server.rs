//! A real Valkey or Redis server of the test's own, and a proxy that can damage what passes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::processes::{Running, wait_for};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub struct Server {
    pub process: Option<Running>,
    pub port: u16,
    /// The words before the server's own command, such as those that enter a namespace.
    wrapper: Vec<String>,
    arguments: Vec<String>,
    pub folder: tempfile::TempDir,
}

impl Server {
    /// On loopback, without files, unless `arguments` say otherwise.
    pub fn start(arguments: &str) -> Self {
        Self::start_in(Vec::new(), free_port(), arguments)
    }

    pub fn start_in(wrapper: Vec<String>, port: u16, arguments: &str) -> Self {
        let arguments = arguments.split_whitespace().map(String::from).collect();
        let mut server =
            Self { process: None, port, wrapper, arguments, folder: tempfile::tempdir().unwrap() };
        server.restart();
        server
    }

    pub fn url(&self) -> String {
        format!("valkey://127.0.0.1:{}", self.port)
    }

    /// Kills it if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.process = None;
        let is_there = |name: &&str| Command::new(name).arg("--version").output().is_ok();
        let program = ["valkey-server", "redis-server"]
            .into_iter()
            .find(is_there)
            .expect("valkey-server or redis-server");
        let mut words = self.wrapper.iter().map(String::as_str).chain([program]);
        let (mut command, log) =
            (Command::new(words.next().unwrap()), self.folder.path().join("log"));
        command.args(words).args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &self.port.to_string(),
        ]);
        command.args(&self.arguments).current_dir(&self.folder).stdin(Stdio::null());
        let mut process =
            Running(command.stdout(std::fs::File::create(&log).unwrap()).spawn().unwrap());
        wait_for("the server", || {
            let said = std::fs::read_to_string(&log).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "{said}");
            said.contains("Ready to accept").then_some(())
        });
        self.process = Some(process);
    }

    /// The lines of the reply to an inline command.
    pub fn ask(&self, command: &str) -> Vec<String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        write!(stream, "{command}\r\nECHO the-end\r\n").unwrap();
        let lines = BufReader::new(stream)
            .split(b'\n')
            .map(|it| String::from_utf8_lossy(&it.unwrap()).trim_end().to_owned());
        lines
            .take_while(|line| line != "the-end")
            .filter(|line| !line.starts_with(['*', '$']))
            .collect()
    }
}

/// Stands between clients and a server on loopback.
#[derive(Clone)]
pub struct Proxy {
    pub port: u16,
    /// Holds up all bytes, as a partition does.
    pub is_cut: Arc<AtomicBool>,
    marks: Arc<Mutex<Vec<&'static [u8]>>>,
}

impl Proxy {
    pub fn start(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            is_cut: Arc::default(),
            marks: Arc::default(),
        };
        let shared = proxy.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server)) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (proxy, from, to) =
                        (shared.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || proxy.forward(from, to));
                }
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("valkey://127.0.0.1:{}", self.port)
    }

    /// Flips a bit in the 20th byte after the next `mark` that passes, and waits until it has.
    pub fn damage(&self, mark: &'static [u8]) {
        self.marks.lock().unwrap().push(mark);
        wait_for("something to damage", || self.marks.lock().unwrap().is_empty().then_some(()));
    }

    fn forward(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = vec![0; 1 << 16];
        to.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            while self.is_cut.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.marks.lock().unwrap().retain(|mark| {
                let found =
                    buffer[..length].windows(mark.len() + 20).position(|it| it.starts_with(mark));
                found.map(|at| buffer[at + mark.len() + 19] ^= 1).is_none()
            });
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}
