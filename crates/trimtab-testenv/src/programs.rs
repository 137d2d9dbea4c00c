//! The programs that tests can ask for, and the conda-forge builds that they are pinned to.

/// A program that tests can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Program {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kubectl`
    Kubectl,
    /// `helm`
    Helm,
    /// `kustomize`
    Kustomize,
    /// `postgres`
    Postgres,
    /// `gitea`
    Gitea,
    /// `prometheus`
    Prometheus,
    /// `helm`, in the oldest version that trimtab supports
    Helm3,
    /// `actionlint`
    Actionlint,
    /// `helmfile`
    Helmfile,
    /// `sops`
    Sops,
    /// `age-keygen`
    AgeKeygen,
}

/// What is unpacked into one folder of the cache.
pub(crate) struct Package {
    /// Only files at or under these are unpacked.
    pub(crate) paths: &'static [&'static str],
    /// The name and SHA-256 of each linux-64 file in the channel. The first names the folder.
    pub(crate) archives: &'static [(&'static str, &'static str)],
}

const ETCD: Package = Package {
    paths: &["bin/etcd"],
    archives: &[(
        "etcd-3.4.16-ha8f183a_0.tar.bz2",
        "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    )],
};
const SERVER: Package = Package {
    paths: &["bin/kube-apiserver", "bin/kube-controller-manager"],
    archives: &[(
        "kubernetes-server-1.34.3-h6950dcc_0.conda",
        "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    )],
};
const CLIENT: Package = Package {
    paths: &["bin/kubectl"],
    archives: &[(
        "kubernetes-client-1.34.3-h6950dcc_0.conda",
        "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    )],
};
const HELM: Package = Package {
    paths: &["bin/helm"],
    archives: &[(
        "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    )],
};
const HELM_3: Package = Package {
    paths: &["bin/helm"],
    archives: &[(
        "kubernetes-helm-3.17.1-h519d9b9_0.conda",
        "902cb53e3bffda16249ae07563be8fbfea1bc05e47501e2d8886108d88ae196f",
    )],
};
const KUSTOMIZE: Package = Package {
    paths: &["bin/kustomize"],
    archives: &[(
        "kustomize-5.8.1-ha8f183a_0.conda",
        "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
    )],
};
const GITEA: Package = Package {
    paths: &["bin/gitea"],
    archives: &[(
        "gitea-1.25.5-h6950dcc_0.conda",
        "cc3c56f4561c7ca362adb860708c3b686ff3ecaa31d70242cd59a77dd6c820ec",
    )],
};
const PROMETHEUS: Package = Package {
    paths: &["bin/prometheus"],
    archives: &[(
        "prometheus-2.34.0-ha8f183a_0.tar.bz2",
        "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
    )],
};
const ACTIONLINT: Package = Package {
    paths: &["bin/actionlint"],
    archives: &[(
        "actionlint-1.7.12-h8bc977c_0.conda",
        "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
    )],
};
const HELMFILE: Package = Package {
    paths: &["bin/helmfile"],
    archives: &[(
        "helmfile-1.5.2-hfc2019e_0.conda",
        "4af62a6f581b3c221948ad513ac23d125853b5c64799b98239596853d49493ea",
    )],
};
const SOPS: Package = Package {
    paths: &["bin/sops"],
    archives: &[(
        "go-sops-3.13.1-hfc2019e_1.conda",
        "598feb84ead805c0e51c23eda80f109448a697752a54e98972ed2d0200d3e2a9",
    )],
};
const AGE: Package = Package {
    paths: &["bin/age-keygen"],
    archives: &[(
        "age-1.3.1-hfc2019e_1.conda",
        "08a4c0253f8a5059fb501092eaf370378d881a885134876d7324774fa5cfbbec",
    )],
};
/// With the libraries that it links.
const POSTGRES: Package = Package {
    paths: &["bin/postgres", "bin/initdb", "lib", "share"],
    archives: &[
        (
            "postgresql-18.6-hcb5e64f_3.conda",
            "e764d45ed304b00810b66aed3dda1cabfe81e724455ad91217fcb83fc3f9f5c5",
        ),
        (
            "cyrus-sasl-2.1.28-hac629b4_1.conda",
            "7684da83306bb69686c0506fb09aa7074e1a55ade50c3a879e4e5df6eebb1009",
        ),
        (
            "icu-78.3-py310h44b86e0_2.conda",
            "9f07834f0c546ab14d885ce0366285f61f44e326c0edd1fc63b8294e113ae432",
        ),
        (
            "keyutils-1.6.3-h7cc23a3_1.conda",
            "dd053c96dcb0dcfd59422aefea9d2fe937a190167f34fba7893ec1e10a7e8963",
        ),
        (
            "krb5-1.22.2-hbc21106_2.conda",
            "2a5c38c85e63df84c4e69ee71439841ce570d259ae3060627bb9a49a938d66f4",
        ),
        (
            "libgcc-16.2.0-ha9f2e26_7.conda",
            "e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea",
        ),
        (
            "libiconv-1.18-h0cb94f2_3.conda",
            "f943117edb9cd4d9c61cc972eee5a34291dc55ea7a6e9e38da104995841cbcb6",
        ),
        (
            "libpq-18.6-h3883810_3.conda",
            "60fa3b973f6f68a367171336382d801404ee7b38c987c3b6a55c207086f736de",
        ),
        (
            "libstdcxx-16.2.0-h934c35e_7.conda",
            "fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745",
        ),
        (
            "liburing-2.14-hb700be7_0.conda",
            "3d17b7aa90610afc65356e9e6149aeac0b2df19deda73a51f0a09cf04fd89286",
        ),
        (
            "libxml2-16-2.15.4-hf3af7cc_1.conda",
            "d1906463070c21f3215cd5de93164f31c44d5bac6ae9b5d8f5adf42b1e304039",
        ),
        (
            "libzlib-1.3.2-h25fd6f3_3.conda",
            "eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736",
        ),
        (
            "lz4-c-1.10.0-hee9eb32_2.conda",
            "b8c0e930183e6b7f83cd35ace102f2b8c2f0faae41dc05255dc72f247dfc556a",
        ),
        (
            "openldap-2.6.13-hbde042b_0.conda",
            "21c4f6c7f41dc9bec2ea2f9c80440d9a4d45a6f2ac13243e658f10dcf1044146",
        ),
        (
            "openssl-3.6.5-h781a0a9_0.conda",
            "9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c",
        ),
        (
            "zstd-1.5.7-hb78ec9c_7.conda",
            "47d682b9f6d6ec9eb1a6e6c3e75ea6273e899e78fb7fc59f81d39745009fbc60",
        ),
    ],
};

impl Program {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm | Self::Helm3 => "helm",
            Self::Kustomize => "kustomize",
            Self::Postgres => "postgres",
            Self::Gitea => "gitea",
            Self::Prometheus => "prometheus",
            Self::Actionlint => "actionlint",
            Self::Helmfile => "helmfile",
            Self::Sops => "sops",
            Self::AgeKeygen => "age-keygen",
        }
    }

    pub(crate) fn package(self) -> &'static Package {
        match self {
            Self::Etcd => &ETCD,
            Self::ApiServer => &SERVER,
            Self::ControllerManager => &SERVER,
            Self::Kubectl => &CLIENT,
            Self::Helm => &HELM,
            Self::Helm3 => &HELM_3,
            Self::Kustomize => &KUSTOMIZE,
            Self::Postgres => &POSTGRES,
            Self::Gitea => &GITEA,
            Self::Prometheus => &PROMETHEUS,
            Self::Actionlint => &ACTIONLINT,
            Self::Helmfile => &HELMFILE,
            Self::Sops => &SOPS,
            Self::AgeKeygen => &AGE,
        }
    }
}
