//! ConsumerGroupHeartbeat, the newer group protocol (KIP-848), which is refused. It is advertised all the same,
//! because otherwise librdkafka looks for another coordinator for ever, and tells its program nothing.

use kafka_protocol::messages::ConsumerGroupHeartbeatResponse;

use super::prelude::*;

api!(
    ConsumerGroupHeartbeat,
    0..=1,
    &[
        Str,
        Str,
        I32,
        Nullable(&Str),
        Nullable(&Str),
        I32,
        Nullable(&Array(&Str)),
        Since(1, &Nullable(&Str)),
        Nullable(&Str),
        Nullable(&Structs(&[Id, Array(&I32)])),
    ]
);

async fn handle(_: &mut Session, call: Call) -> Outcome {
    let message = "tierlog has only the classic group protocol: set group.protocol=classic";
    let response = ConsumerGroupHeartbeatResponse::default().with_error_message(Some(message.into()));
    call.reply(&response.with_error_code(Code::UnsupportedVersion.code()))
}
