//! Generates the gRPC code, with no need for `protoc`.

/// Listings are printed as JSON under the names of their fields.
const LISTED: [&str; 24] = [
    "AgentInfo",
    "CertificateInfo",
    "Tasks",
    "WhyInfo",
    "RuledOut",
    "RuledOut.Host",
    "Param",
    "ShadowInfo",
    "ReconfigureReply",
    "Decision",
    "ConfigurationInfo",
    "AppliedPolicy",
    "AccountShare",
    "JobInfo",
    "Event",
    "Term",
    "QueueInfo",
    "ShareInfo",
    "HostInfo",
    "ResourceInfo",
    "PolicyInfo",
    "SlotCounts",
    "ThresholdInfo",
    "SeatInfo",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        protox::compile(["capstan/v1/scheduler.proto", "capstan/v1/agents.proto"], ["proto"])?;
    let serialized = |builder: tonic_prost_build::Builder, name| {
        builder.type_attribute(name, "#[derive(serde::Serialize)]")
    };
    LISTED
        .into_iter()
        .fold(tonic_prost_build::configure().btree_map("."), serialized)
        .extern_path(".capstan.v1.SubmitRequest", "crate::v1::SubmitRequest")
        .field_attribute("JobInfo.more_indices", "#[serde(skip)]")
        .field_attribute("JobInfo.output_pattern", "#[serde(skip)]")
        .field_attribute("JobInfo.error_pattern", "#[serde(skip)]")
        .field_attribute("JobInfo.input_pattern", "#[serde(skip)]")
        .field_attribute("JobInfo.slurm_variables", "#[serde(skip)]")
        .compile_fds(files)?;
    Ok(())
}
