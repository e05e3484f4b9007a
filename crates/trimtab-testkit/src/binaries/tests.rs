//! The search order, and the download path against a server on loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use tempfile::TempDir;

use super::{install::*, *};

/// Releases whose programs hold their own names, served on loopback to a machine with no conda.
struct Site {
    root: TempDir,
    search: Search,
}

impl Site {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let tools = root.path().join("tools");
        fs::create_dir(&tools).unwrap();
        for tool in ["curl", "tar"] {
            symlink(which(tool, &Search::from_env().path).unwrap(), tools.join(tool)).unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let files = root.path().to_owned();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let name = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
                let (code, body) = fs::read(files.join(name)).map_or((404, Vec::new()), |body| (200, body));
                write!(stream, "HTTP/1.0 {code} -\r\n\r\n").unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        let releases = Releases { kubernetes: url.clone(), etcd: url.clone(), helm: url };
        let search =
            Search { assets: None, cache: Some(root.path().join("cache")), path: vec![tools], releases };
        let site = Self { root, search };
        for name in [APISERVER, CONTROLLER_MANAGER, KUBECTL] {
            fs::write(site.file(name), name).unwrap();
            fs::write(site.file(&format!("{name}.sha256")), sha256(&site.file(name)).unwrap()).unwrap();
        }
        site.publish_etcd(|member| fs::write(member, ETCD).unwrap(), &[]);
        site
    }

    fn file(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn publish_etcd(&self, make_member: impl FnOnce(&Path), more_members: &[&str]) {
        let folder = format!("etcd-v{RELEASE_ETCD_VERSION}-linux-{}", release_arch().unwrap());
        let archive = format!("{folder}.tar.gz");
        let source = TempDir::new_in(&self.root).unwrap();
        fs::create_dir(source.path().join(&folder)).unwrap();
        make_member(&source.path().join(&folder).join(ETCD));
        let mut tar = Command::new("tar");
        tar.current_dir(&source).arg("-czPf").arg(self.file(&archive)).arg(folder).args(more_members);
        assert!(tar.status().unwrap().success());
        let sums =
            format!("{}  other.zip\n{}  {archive}\n", "0".repeat(64), sha256(&self.file(&archive)).unwrap());
        fs::write(self.file("SHA256SUMS"), sums).unwrap();
    }

    async fn failure(&self) -> String {
        let error = self.search.locate(&drop).await.unwrap_err();
        assert!(self.search.find().is_err(), "a failed install must not be used");
        error.to_string()
    }
}

#[tokio::test]
async fn installers_that_race_download_once() {
    let site = Site::new();
    let downloads = AtomicUsize::new(0);
    let count =
        |step| _ = downloads.fetch_add(matches!(step, Progress::Downloading(_)).into(), Ordering::SeqCst);
    let (first, second) = tokio::try_join!(site.search.locate(&count), site.search.locate(&count)).unwrap();
    assert_eq!(first, second);
    assert_eq!(downloads.into_inner(), 4);
    assert_eq!(fs::read_to_string(first.etcd).unwrap(), ETCD);
    assert_eq!(fs::read_to_string(first.kubectl).unwrap(), KUBECTL);
}

#[tokio::test]
async fn helm_is_installed_by_itself_and_only_once() {
    let site = Site::new();
    let folder = format!("linux-{}", release_arch().unwrap());
    let archive = format!("helm-v{HELM_VERSION}-{folder}.tar.gz");
    fs::create_dir(site.file(&folder)).unwrap();
    fs::write(site.file(&folder).join(HELM), HELM).unwrap();
    let tar = Command::new("tar").current_dir(&site.root).args(["-czf", &archive, &folder]).status();
    assert!(tar.unwrap().success());
    let sum = format!("{}  {archive}\n", sha256(&site.file(&archive)).unwrap());
    fs::write(site.file(&format!("{archive}.sha256sum")), sum).unwrap();
    let helm = site.search.helm(&drop).await.unwrap();
    fs::remove_file(site.file(&archive)).unwrap();
    assert_eq!(fs::read_to_string(site.search.helm(&drop).await.unwrap()).unwrap(), HELM);
    assert!(helm.starts_with(site.file("cache")) && site.search.find().is_err());
}

#[tokio::test]
async fn a_bad_checksum_is_refused_and_a_later_install_recovers() {
    let site = Site::new();
    fs::write(site.file(KUBECTL), "tampered").unwrap();
    assert!(site.failure().await.contains("/kubectl has the checksum"));
    fs::remove_file(site.file(KUBECTL)).unwrap();
    assert!(site.failure().await.contains("404"));
    fs::write(site.file(KUBECTL), KUBECTL).unwrap();
    site.search.locate(&drop).await.unwrap();
}

#[tokio::test]
async fn an_archive_cannot_write_outside_the_cache() {
    let site = Site::new();
    let victim = site.file("victim");
    fs::write(&victim, "overwritten").unwrap();
    site.publish_etcd(|member| fs::write(member, ETCD).unwrap(), &["../victim", victim.to_str().unwrap()]);
    fs::write(&victim, "intact").unwrap();
    // Some versions of tar refuse the archive, and others take the one member; either is safe.
    let _ = site.search.locate(&drop).await;
    assert_eq!(fs::read_to_string(&victim).unwrap(), "intact");
    assert!(!site.file("cache/victim").exists());
}

#[tokio::test]
async fn a_link_in_place_of_etcd_is_refused() {
    let site = Site::new();
    site.publish_etcd(|member| symlink(site.file(KUBECTL), member).unwrap(), &[]);
    assert!(site.failure().await.contains("etcd is empty, or only a link"));
}

#[tokio::test]
async fn each_program_comes_from_the_assets_then_the_cache_then_the_path() {
    let mut site = Site::new();
    let cached = site.search.locate(&drop).await.unwrap();
    let (assets, tools) = (site.file("assets"), site.file("tools"));
    site.search.assets = Some(assets.clone());
    assert!(site.search.locate(&drop).await.unwrap_err().to_string().contains("KUBEBUILDER_ASSETS"));

    fs::create_dir(&assets).unwrap();
    symlink(&cached.etcd, assets.join(ETCD)).unwrap();
    for name in [ETCD, APISERVER, CONTROLLER_MANAGER, KUBECTL] {
        symlink(&cached.etcd, tools.join(name)).unwrap();
    }
    assert_eq!(site.search.find().unwrap(), Binaries { etcd: assets.join(ETCD), ..cached });
    site.search.cache = None;
    assert_eq!(site.search.find().unwrap().kubectl, tools.join(KUBECTL));
}
