//! DescribeAcls. Rights come from the users file, so this answers as a Kafka with no authorizer does.

use kafka_protocol::messages::DescribeAclsResponse;

use super::prelude::*;

api!(DescribeAcls, 1..=3, &[I8, Nullable(&Str), I8, Nullable(&Str), Nullable(&Str), I8, I8]);

async fn handle(_: &mut Session, call: Call) -> Outcome {
    let response = DescribeAclsResponse::default().with_error_code(Code::SecurityDisabled.code());
    call.reply(&response.with_error_message(Some("tierlog has roles, not ACLs: see `tierlog user`".into())))
}
