//! A server and an actor's host, with a link between them that can be cut.

use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use crate::support::{Proxy, Running, Server, free_port, wait_for};

const DURABLE: &str = "--appendonly yes";

pub struct Network {
    pub server: Server,
    link: Link,
}

enum Link {
    /// A pair of virtual cards between the namespaces of these two: the learner's and the actor's.
    Namespaces([Running; 2]),
    Proxy(Proxy),
}

fn entering(holder: &Running) -> Vec<String> {
    let words = format!("nsenter --user --net --preserve-credentials --target {}", holder.0.id());
    words.split(' ').map(String::from).collect()
}

fn within(wrapper: &[String], command: &Command) -> Command {
    let mut wrapped = Command::new("env");
    wrapped.args(wrapper).arg(command.get_program()).args(command.get_args());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapped
}

fn shell(holder: &Running, script: &str) -> bool {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    within(&entering(holder), Command::new("sh").args(["-c", &script])).status().unwrap().success()
}

/// Two new namespaces that reach only each other, if this user may make them.
fn namespaces() -> Option<[Running; 2]> {
    let hold = |wrapper: &[String], flags: &str| {
        let mut holder = Running(
            within(wrapper, Command::new("unshare").args([flags, "sleep", "3600"])).spawn().ok()?,
        );
        let name = format!("/proc/{}/comm", holder.0.id());
        let holds = wait_for("a namespace", || match holder.0.try_wait().unwrap() {
            Some(_) => Some(false),
            None => (std::fs::read_to_string(&name).ok()? == "sleep\n").then_some(true),
        });
        holds.then_some(holder)
    };
    let near = hold(&[], "-rn")?;
    let far = hold(&entering(&near), "-n")?;
    let pair = format!("ip link add name near type veth peer name far netns {}", far.0.id());
    let up =
        |card, host| format!("ip address add 10.9.9.{host}/24 dev {card} && ip link set {card} up");
    let is_wired = shell(&near, &format!("ip link set lo up && {pair} && {}", up("near", 1)))
        && shell(&far, &up("far", 2));
    is_wired.then_some([near, far])
}

impl Network {
    pub fn with_proxy() -> Self {
        let server = Server::start(DURABLE);
        Self { link: Link::Proxy(Proxy::start(server.port)), server }
    }

    pub fn with_namespaces() -> Self {
        let Some(holders) = namespaces() else {
            eprintln!("this user may not make network namespaces, so a proxy holds the bytes up");
            return Self::with_proxy();
        };
        let arguments = format!("{DURABLE} --protected-mode no --bind 127.0.0.1 10.9.9.1");
        Self {
            server: Server::start_in(entering(&holders[0]), free_port(), &arguments),
            link: Link::Namespaces(holders),
        }
    }

    pub fn proxy(&self) -> Option<&Proxy> {
        if let Link::Proxy(proxy) = &self.link { Some(proxy) } else { None }
    }

    /// The server's URL as the actor's host sees it.
    pub fn far_url(&self) -> String {
        self.proxy().map_or(format!("valkey://10.9.9.1:{}", self.server.port), Proxy::url)
    }

    /// `command` on the learner's side, which is 0, or on the actor's.
    pub fn on(&self, side: usize, command: &Command) -> Command {
        match &self.link {
            Link::Namespaces(holders) => within(&entering(&holders[side]), command),
            Link::Proxy(_) => within(&[], command),
        }
    }

    pub fn set_cut(&self, is_cut: bool) {
        match &self.link {
            Link::Namespaces([near, _]) => {
                // Packets vanish, as in a real partition. A card that is down would report errors.
                let verb = if is_cut { "add" } else { "del" };
                assert!(shell(near, &format!("ip route {verb} blackhole 10.9.9.2/32")));
            }
            Link::Proxy(proxy) => proxy.is_cut.store(is_cut, Relaxed),
        }
    }
}
