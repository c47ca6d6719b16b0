//! ACLs that change all through a simulation, and the check that no broker goes by old ones.

use std::sync::Arc;

use tierlog_engine::simulation::acls::AclAdmin;

use super::churn::Churn;
use super::clients::Clients;

pub async fn administer(clients: Arc<Clients>, churn: Arc<Churn>, mut random: fastrand::Rng) -> AclAdmin {
    let mut admin = AclAdmin::default();
    while clients.is_running() {
        let broker = clients.pick_broker(&mut random, 4000).await;
        broker.life.survives(admin.step(&**broker, &mut random)).await;
        for _ in 0..3 {
            let broker = clients.pick_broker(&mut random, 20).await;
            // Without its lease, a broker that knows of no ACL goes by roles, so that an operator can see what is wrong.
            let knows_none =
                broker.access_store().unwrap().rules().is_ok_and(|rules| rules.acls().len() == 0);
            let goes_by_roles = knows_none && broker.joined.state.check_lease().is_err();
            if !churn.is_excused() && !broker.life.is_over() && !goes_by_roles {
                // A broker may refuse its clients for as long as faults last.
                let _ = admin.check(&**broker);
            }
        }
    }
    admin
}
