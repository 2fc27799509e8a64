//! Generates the gRPC code, with no need for `protoc`.

/// The messages that listings print as JSON, under the names of their fields.
const LISTED: [&str; 25] = [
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
    "SizeRange",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        protox::compile(["capstan/v1/scheduler.proto", "capstan/v1/agents.proto"], ["proto"])?;
    let mut builder = tonic_prost_build::configure().btree_map(".");
    for name in LISTED {
        builder = builder.type_attribute(name, "#[derive(serde::Serialize)]");
    }
    builder
        .extern_path(".capstan.v1.SubmitRequest", "crate::v1::SubmitRequest")
        .field_attribute("JobInfo.more_indices", "#[serde(skip)]")
        .field_attribute(
            "JobInfo.earlier_attempts",
            "#[serde(skip_serializing_if = \"Vec::is_empty\")]",
        )
        .field_attribute("JobInfo.output_pattern", "#[serde(skip)]")
        .field_attribute("JobInfo.error_pattern", "#[serde(skip)]")
        .field_attribute("JobInfo.input_pattern", "#[serde(skip)]")
        .field_attribute("JobInfo.slurm_variables", "#[serde(skip)]")
        .compile_fds(files)?;
    Ok(())
}
